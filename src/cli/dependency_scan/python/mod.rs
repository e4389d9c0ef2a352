//! Extracts git dependencies from the manifests of Python's package managers.

mod project_toml;
mod requirement;
mod requirements_file;
mod setuptools;

pub use self::{
    project_toml::parse_project_toml,
    requirements_file::parse_requirements,
    setuptools::{parse_setup_cfg, parse_setup_py},
};
