mod audit;
mod certs;
mod support;
