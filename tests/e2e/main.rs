mod audit;
mod certs;
mod check;
mod docs;
mod exceptions;
mod explain;
mod install;
mod support;
