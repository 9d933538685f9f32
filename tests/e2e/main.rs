mod audit;
mod certs;
mod check;
mod exceptions;
mod explain;
mod install;
mod support;
