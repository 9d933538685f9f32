//! `explain` and `who-can` on roles that Portreeve did not make.

#![cfg(test)]

mod accounts;
mod aws;
