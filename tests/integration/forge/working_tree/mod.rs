//! What `vitrine pr create` commits and pushes, for each state of the working tree.

mod branches;
mod configuration;
mod description;
mod fixture;
mod hooks;
mod lfs;
mod operations;
mod samples;
mod selection;
mod submodules;
