mod certs;
mod support;
