//! Embeds the previous checkpoint in the bundle of a damaged clone.
//!
//! Each upload replaces the previous checkpoint, and a scan of a damaged clone can miss work that the previous
//! checkpoint holds. The whole bundle is embedded, because its deltas may need objects that only the remote still has.

use std::io;

use gix::objs::Kind;

use super::inventory::Inventory;
use crate::unpushed::{
    bundle::Bundle,
    manifest::{EncodedBytes, NestedRepository, WorkCounts},
};

/// Adds to `inventory` the last checkpoint from before the damage `damage_id`. That is `previous_bundle`, unless it
/// embeds a checkpoint for the same damage; so repeated checkpoints of one damaged clone do not accumulate.
pub fn embed_previous_checkpoint(inventory: &mut Inventory, previous_bundle: &[u8], damage_id: &str) -> io::Result<()> {
    let has_same_damage = |repository: &&NestedRepository| repository.damage_id.as_deref() == Some(damage_id);
    if inventory.saved_repositories.iter().any(|saved| has_same_damage(&saved)) {
        return Ok(());
    }

    let previous = Bundle::parse(previous_bundle)?;
    let embedded = previous.manifest.iter().flat_map(|manifest| &manifest.repositories).find(has_same_damage);
    let spool = inventory.repositories[0].store.spool();
    let blob = match embedded {
        Some(embedded) => spool.insert_object(Kind::Blob, &previous.read_non_delta_blob(embedded.bundle.0)?)?,
        None => spool.insert_object(Kind::Blob, previous_bundle)?,
    };
    inventory.saved_repositories.push(NestedRepository {
        path: EncodedBytes(Vec::new()),
        git_dir: EncodedBytes(Vec::new()),
        bundle: blob.into(),
        counts: WorkCounts::default(),
        damage_id: Some(damage_id.into()),
    });
    Ok(())
}
