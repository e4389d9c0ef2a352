//! The layer that contains the `vitrine` binary. Every Run's volume includes this layer, so no pod needs its own copy.

use std::{
    fs::{self, File},
    io,
    path::Path,
    sync::Arc,
};

use super::layer_store::{Layer, LayerMetadata, LayerStore};
use crate::{run_dir::RunDir, snapshot};

const LINEAGE_KEY: &str = "binary";

/// Returns the layer for the current executable, after creating the layer if necessary.
pub fn ensure_binary_layer(layers: &LayerStore) -> io::Result<Arc<Layer>> {
    let executable_path = std::env::current_exe()?;
    let checksum = snapshot::compute_checksum(&mut File::open(&executable_path)?)?;
    let size_bytes = fs::metadata(&executable_path)?.len();

    let name = format!("{checksum:08x}-{size_bytes}");
    if let Some(layer) = layers.find_base_layer(LINEAGE_KEY, &name) {
        return Ok(layer);
    }
    if let Ok(layer) = create_binary_layer(layers, &executable_path, &name) {
        return Ok(layer);
    }

    // The disk may be full. If that prevented the startup, the driver could never evict layers to free space.
    layers.evict_all_unused()?;
    create_binary_layer(layers, &executable_path, &name)
}

fn create_binary_layer(layers: &LayerStore, executable_path: &Path, name: &str) -> io::Result<Arc<Layer>> {
    let pending_layer = layers.create_pending_layer()?;

    let destination = pending_layer.dir.join(RunDir::CACHED_BINARY_PATH);
    fs::create_dir_all(destination.parent().unwrap_or(&pending_layer.dir))?;
    fs::copy(executable_path, destination)?;

    layers.commit_layer(pending_layer, LayerMetadata::new(LINEAGE_KEY.into(), name.into()), None)
}
