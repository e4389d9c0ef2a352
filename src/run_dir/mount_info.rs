//! The file in which the node cache describes a run directory that it has mounted. The sidecar reads it to complete the
//! setup.

use std::{fs, io, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    layout::{RunDir, read_json},
    state::RunState,
};

#[derive(Serialize, Deserialize)]
pub struct MountInfo {
    /// All imports in this state are mounted.
    pub state: RunState,
    /// True if `work/` is mounted too, with its git index.
    pub has_work: bool,
    /// True if a `.gitattributes` file in `work/` may make git convert files on checkout.
    #[serde(rename = "has_conversions")]
    pub has_checkout_filters: bool,
}

impl MountInfo {
    pub fn write(&self, run_dir: &RunDir) -> io::Result<()> {
        fs::create_dir_all(run_dir.get_private_dir())?;
        fs::write(Self::get_path(run_dir), serde_json::to_vec(self)?)
    }

    /// Returns `None` if the node cache did not mount `run_dir`.
    pub(super) fn read(run_dir: &RunDir) -> io::Result<Option<Self>> {
        read_json(&Self::get_path(run_dir))
    }

    fn get_path(run_dir: &RunDir) -> PathBuf {
        run_dir.get_private_dir().join("prepared.json")
    }
}
