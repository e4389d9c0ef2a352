//! A temporary repository for a pushed pack. It reads the mirror's objects as a git alternate, so a refused push leaves
//! nothing in the mirror.

use std::{collections::VecDeque, fs, path::Path};

use gix::hashtable::HashSet;
use tempfile::TempDir;

use super::request::RefUpdate;
use crate::{
    error::Failure,
    mirror::{Mirror, Store, index_pack},
    remote::Spool,
    snapshot::ObjectDatabase,
};

pub struct QuarantineRepo {
    pub objects: ObjectDatabase,
    dir: TempDir,
}

impl QuarantineRepo {
    pub fn create(mirror: &Mirror, pack: &Spool) -> Result<Self, Failure> {
        let dir = mirror.history_store.create_temp_dir()?;
        Store::init_bare_repository(dir.path())?;
        if mirror.history_store.has_refs() {
            fs::create_dir(dir.path().join("objects/info"))?;
            fs::write(dir.path().join("objects/info/alternates"), "../../history/objects\n")?;
        }

        index_pack::add_pack_to_repository(&mirror.task, dir.path(), pack)?;
        Ok(Self { objects: ObjectDatabase::open(dir.path())?, dir })
    }

    pub fn git_dir(&self) -> &Path {
        self.dir.path()
    }

    /// Returns true if `update.old_id` is reachable from `update.new_id`.
    pub fn is_fast_forward(&self, update: &RefUpdate) -> bool {
        let mut seen_ids = HashSet::default();
        let mut queue = VecDeque::from([update.new_id]);

        while let Some(id) = queue.pop_front() {
            if id == update.old_id {
                return true;
            }
            let parents = self.objects.read_parents(id).unwrap_or_default();
            queue.extend(parents.into_iter().filter(|parent| seen_ids.insert(*parent)));
        }
        false
    }
}
