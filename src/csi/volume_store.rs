//! The published volumes. Each volume has a directory with its top layer and a record file. The record keeps the
//! volume's layers in use across a restart of the driver, and lets a pod keep its commits across a reboot of the node.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::layer_store::{Layer, LayerId, LayerStore};
use crate::{
    protocol::VolumeManifest,
    util::{Name, fs::remove_all},
};

const VOLUMES_DIR: &str = "volumes";
const RECORD_FILE: &str = "record.json";

#[derive(Clone)]
pub struct Volume {
    pub target_path: PathBuf,
    pub manifest: VolumeManifest,
    pub layers: Vec<Arc<Layer>>,
}

/// The content of `RECORD_FILE`.
#[derive(Serialize, Deserialize)]
struct VolumeRecord {
    #[serde(rename = "target")]
    target_path: PathBuf,
    #[serde(rename = "grant")]
    manifest: VolumeManifest,
    #[serde(rename = "layers")]
    layer_ids: Vec<LayerId>,
}

pub struct VolumeStore {
    volumes_by_id: Mutex<HashMap<Name, Volume>>,
}

fn get_volume_dir(id: &Name) -> PathBuf {
    Path::new(VOLUMES_DIR).join(&**id)
}

/// Returns the directory of the volume's top layer, which has the files that no other volume shares.
pub fn get_top_layer_dir(id: &Name) -> PathBuf {
    get_volume_dir(id).join("files")
}

impl VolumeStore {
    /// Loads the recorded volumes, and removes each volume that lacks its record or a layer. Such a volume cannot be
    /// mounted: the record is written before the mount, and layers in use are lost only in a reboot.
    pub fn open(layer_store: &LayerStore) -> io::Result<Self> {
        fs::create_dir_all(VOLUMES_DIR)?;

        let mut volumes = HashMap::new();
        for entry in fs::read_dir(VOLUMES_DIR)? {
            let path = entry?.path();
            match read_volume(&path, layer_store) {
                Some((id, volume)) => {
                    volumes.insert(id, volume);
                }
                None => remove_all(&path)?,
            }
        }
        Ok(Self { volumes_by_id: Mutex::new(volumes) })
    }

    pub fn get(&self, id: &Name) -> Option<Volume> {
        self.volumes_by_id.lock().get(id).cloned()
    }

    /// Returns the ID and the target path of each volume.
    pub fn list_target_paths(&self) -> Vec<(Name, PathBuf)> {
        self.volumes_by_id.lock().iter().map(|(id, volume)| (id.clone(), volume.target_path.clone())).collect()
    }

    pub fn insert(&self, id: &Name, volume: Volume) -> io::Result<()> {
        let record = VolumeRecord {
            target_path: volume.target_path.clone(),
            manifest: volume.manifest.clone(),
            layer_ids: volume.layers.iter().map(|layer| layer.id).collect(),
        };

        fs::write(get_volume_dir(id).join(RECORD_FILE), serde_json::to_vec(&record)?)?;
        self.volumes_by_id.lock().insert(id.clone(), volume);
        Ok(())
    }

    pub fn remove(&self, id: &Name) -> io::Result<()> {
        remove_all(&get_volume_dir(id).join(RECORD_FILE))?;
        self.volumes_by_id.lock().remove(id);
        remove_all(&get_volume_dir(id))
    }
}

/// Returns the ID and the volume in `volume_dir`, or `None` if the record is unreadable or names a missing layer.
fn read_volume(volume_dir: &Path, layer_store: &LayerStore) -> Option<(Name, Volume)> {
    let json = fs::read(volume_dir.join(RECORD_FILE)).ok()?;
    let VolumeRecord { target_path, manifest, layer_ids } = serde_json::from_slice(&json).ok()?;

    let layers = layer_ids.into_iter().map(|id| layer_store.get(id)).collect::<Option<_>>()?;
    let volume_id = volume_dir.file_name()?.to_str()?.parse().ok()?;
    Some((volume_id, Volume { target_path, manifest, layers }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn volume_record_of_version_2_round_trips() {
        let stored = include_str!("../../tests/fixtures/v2/node-cache/volume.json");
        let written = serde_json::to_value(serde_json::from_str::<VolumeRecord>(stored).unwrap()).unwrap();
        assert_eq!(written, serde_json::from_str::<serde_json::Value>(stored).unwrap());
    }
}
