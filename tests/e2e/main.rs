mod audit;
mod certs;
mod check;
mod explain;
mod install;
mod support;
