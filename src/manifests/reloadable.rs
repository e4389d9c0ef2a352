//! Reloads a Secret or a GitHost when its manifest file changes, so that a rotated credential or a changed access rule
//! applies to a running Run.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::Secret;
use kube::{Resource, api::ObjectMeta};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    loader::SourceFile,
    object::{Kind, Object, get_nonempty_str},
    validation,
};
use crate::api::GitHost;

pub struct Reloadable<K> {
    /// The manifest file, or `None` if the object was read from stdin.
    path: Option<PathBuf>,
    cached: Mutex<CachedObject<K>>,
}

struct CachedObject<K> {
    object: K,
    /// The file's fingerprint at the last reload, or `None` before the first reload.
    fingerprint: Option<FileFingerprint>,
}

/// File metadata that changes whenever the file is written or replaced.
#[derive(PartialEq, Eq)]
struct FileFingerprint {
    inode: u64,
    size: u64,
    ctime_seconds: i64,
    ctime_nanoseconds: i64,
}

/// Returns `None` unless `path` is a regular file. A pipe, for example, cannot be read a second time.
fn read_fingerprint(path: &Path) -> Option<FileFingerprint> {
    let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;

    Some(FileFingerprint {
        inode: metadata.ino(),
        size: metadata.len(),
        ctime_seconds: metadata.ctime(),
        ctime_nanoseconds: metadata.ctime_nsec(),
    })
}

impl<K> Reloadable<K> {
    pub(super) fn new(object: K, path: Option<PathBuf>) -> Self {
        Self { path, cached: Mutex::new(CachedObject { object, fingerprint: None }) }
    }
}

impl Reloadable<Secret> {
    pub fn get_current(&self) -> Secret {
        self.reload_if_changed(Kind::Secret, |object| match object {
            Object::Secret(secret) => Some(*secret),
            _ => None,
        })
    }
}

impl Reloadable<GitHost> {
    pub fn get_current(&self) -> GitHost {
        self.reload_if_changed(Kind::GitHost, |object| match object {
            Object::GitHost(host) => Some(*host),
            _ => None,
        })
    }
}

impl<K: Resource + Clone> Reloadable<K> {
    /// Returns the object as the file currently declares it, with its original metadata. If the file is missing, partly
    /// written or no longer declares the object, returns the last valid version.
    fn reload_if_changed(&self, kind: Kind, downcast: fn(Object) -> Option<K>) -> K {
        let mut cached = self.cached.lock();

        if let Some(path) = &self.path
            && let Some(fingerprint) = read_fingerprint(path)
            && cached.fingerprint.as_ref() != Some(&fingerprint)
            && let Some(mut object) = load_object(path, kind, cached.object.meta()).and_then(downcast)
        {
            *object.meta_mut() = cached.object.meta().clone();
            *cached = CachedObject { object, fingerprint: Some(fingerprint) };
        }
        cached.object.clone()
    }
}

fn load_object(path: &Path, kind: Kind, metadata: &ObjectMeta) -> Option<Object> {
    let source = SourceFile::open_all(&[path.into()]).ok()?.pop()?;
    let manifests = source.parse_objects().ok()?;
    let manifest = manifests.into_iter().find(|manifest| declares_object(&manifest.value, kind, metadata))?;

    validation::parse_object(kind, manifest.value).ok()
}

/// Returns true if `manifest` has `kind` and the name in `metadata`, and has the same namespace or none.
fn declares_object(manifest: &Value, kind: Kind, metadata: &ObjectMeta) -> bool {
    let namespace = get_nonempty_str(manifest, "/metadata/namespace");

    Kind::from_manifest(manifest).is_ok_and(|manifest_kind| manifest_kind == Some(kind))
        && get_nonempty_str(manifest, "/metadata/name") == metadata.name.as_deref()
        && (namespace.is_none() || namespace == metadata.namespace.as_deref())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tempfile::NamedTempFile;

    use super::*;

    fn write_secret(file: &NamedTempFile, name: &str, password: &str) {
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name},
            "stringData": {"password": password},
        });
        fs::write(file, manifest.to_string()).unwrap();
    }

    fn get_password(secret: &Reloadable<Secret>) -> Vec<u8> {
        secret.get_current().data.unwrap().remove("password").unwrap().0
    }

    /// Creates the Secret `git` with the password `old`, and loads it from its file.
    fn create_reloadable_secret() -> (NamedTempFile, Reloadable<Secret>) {
        let file = NamedTempFile::new().unwrap();
        write_secret(&file, "git", "old");

        let metadata = ObjectMeta { name: Some("git".into()), ..ObjectMeta::default() };
        let secret = Reloadable::new(Secret { metadata, ..Secret::default() }, Some(file.path().into()));
        assert_eq!(get_password(&secret), b"old");
        (file, secret)
    }

    #[test]
    fn changed_file_is_reloaded() {
        let (file, secret) = create_reloadable_secret();

        write_secret(&file, "git", "rotated");

        assert_eq!(get_password(&secret), b"rotated");
    }

    #[test]
    fn partly_written_file_keeps_last_valid_object() {
        let (file, secret) = create_reloadable_secret();

        fs::write(&file, "{\"apiVersion\": ").unwrap();

        assert_eq!(get_password(&secret), b"old");
    }

    #[test]
    fn object_with_other_name_is_ignored() {
        let (file, secret) = create_reloadable_secret();

        write_secret(&file, "other", "rotated");

        assert_eq!(get_password(&secret), b"old");
    }
}
