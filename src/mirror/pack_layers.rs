//! Pack layers: the ordered packs that a clone receives.
//!
//! Each layer contains the objects that are reachable from its tips and missing from the lower layers. When a
//! force-push drops a commit, only the layer that contains the commit and the layers above it are rebuilt.
//!
//! A store's other packs are called loose. They contain commits that were requested by id or that live Runs still need,
//! and are never sent to a clone.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use gix::{ObjectId, odb::pack::index};

use super::refs::{format_object_ids, parse_object_ids};
use crate::error::Failure;

/// The layers of a store, lowest first.
#[derive(Default)]
pub struct PackLayers(Vec<Layer>);

struct Layer {
    pack: PathBuf,
    index: index::File,
}

impl Layer {
    fn open(pack: PathBuf) -> io::Result<Self> {
        let index = index::File::at(pack.with_extension("idx"), gix::hash::Kind::Sha1).map_err(io::Error::other)?;
        Ok(Self { pack, index })
    }

    fn read_tips(&self) -> Vec<ObjectId> {
        parse_object_ids(&fs::read(get_tips_path(&self.pack)).unwrap_or_default())
    }
}

fn get_tips_path(pack: &Path) -> PathBuf {
    pack.with_extension("tips")
}

impl PackLayers {
    /// Opens `packs` in order, and stops before the first pack whose index cannot be read.
    pub fn open(packs: impl IntoIterator<Item = PathBuf>) -> Self {
        Self(packs.into_iter().map_while(|pack| Layer::open(pack).ok()).collect())
    }

    pub fn list_packs(&self) -> Vec<PathBuf> {
        self.0.iter().map(|layer| layer.pack.clone()).collect()
    }

    pub fn contains(&self, id: ObjectId) -> bool {
        self.0.iter().any(|layer| layer.index.lookup(id).is_some())
    }

    pub fn count_objects(&self) -> u64 {
        self.0.iter().map(|layer| u64::from(layer.index.num_objects())).sum()
    }

    /// Returns the tips of each layer. A layer whose `.tips` file cannot be read has an empty list.
    pub fn read_tips(&self) -> Vec<Vec<ObjectId>> {
        self.0.iter().map(Layer::read_tips).collect()
    }

    pub fn truncate(&mut self, layer_count: usize) {
        self.0.truncate(layer_count);
    }

    /// Adds `pack` as the top layer, and stores its `tips`.
    pub fn push(&mut self, pack: PathBuf, tips: &[ObjectId]) -> io::Result<()> {
        fs::write(get_tips_path(&pack), format_object_ids(tips))?;
        self.0.push(Layer::open(pack)?);
        Ok(())
    }

    /// Adds layers until all of `roots` are present. `create_pack` receives the lower layers and the new layer's tips.
    ///
    /// The lowest layer gets only the history of `head`, because the default branch is rarely rewritten.
    pub fn add_missing_layers(
        &mut self,
        head: Option<ObjectId>,
        roots: &[ObjectId],
        mut create_pack: impl FnMut(&Self, &[ObjectId]) -> Result<PathBuf, Failure>,
    ) -> Result<(), Failure> {
        if self.0.is_empty() {
            self.add_layer_if_missing(head.as_slice(), &mut create_pack)?;
        }
        self.add_layer_if_missing(roots, &mut create_pack)
    }

    fn add_layer_if_missing(
        &mut self,
        tips: &[ObjectId],
        create_pack: impl FnOnce(&Self, &[ObjectId]) -> Result<PathBuf, Failure>,
    ) -> Result<(), Failure> {
        let missing_tips: Vec<_> = tips.iter().copied().filter(|id| !self.contains(*id)).collect();
        if !missing_tips.is_empty() {
            let pack = create_pack(self, &missing_tips)?;
            self.push(pack, &missing_tips)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Reason;

    /// Returns the tips of the first pack that empty layers request.
    fn get_first_requested_tips(head: Option<ObjectId>, roots: &[ObjectId]) -> Option<Vec<ObjectId>> {
        let mut requested_tips = None;
        let _ = PackLayers::default().add_missing_layers(head, roots, |_, tips| {
            requested_tips = Some(tips.to_vec());
            Err(Reason::RemoteError.with_message("stop after the first request"))
        });
        requested_tips
    }

    #[test]
    fn lowest_layer_has_only_head() {
        let roots = [ObjectId::from([1; 20]), ObjectId::from([2; 20])];
        assert_eq!(get_first_requested_tips(Some(roots[1]), &roots), Some(vec![roots[1]]));
    }

    #[test]
    fn empty_remote_needs_no_layer() {
        assert_eq!(get_first_requested_tips(None, &[]), None);
    }
}
