//! A blocking mutex for each string key. Only keys that are currently locked use memory.

use std::collections::HashSet;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct KeyedMutex {
    locked_keys: Mutex<HashSet<String>>,
    unlock_condvar: Condvar,
}

/// Unlocks its key when dropped.
pub struct KeyedGuard<'a> {
    mutex: &'a KeyedMutex,
    key: String,
}

impl KeyedMutex {
    pub fn lock(&self, key: &str) -> KeyedGuard<'_> {
        let mut locked_keys = self.locked_keys.lock();
        while !locked_keys.insert(key.into()) {
            self.unlock_condvar.wait(&mut locked_keys);
        }
        KeyedGuard { mutex: self, key: key.into() }
    }

    pub fn try_lock(&self, key: &str) -> Option<KeyedGuard<'_>> {
        let was_unlocked = self.locked_keys.lock().insert(key.into());
        if was_unlocked { Some(KeyedGuard { mutex: self, key: key.into() }) } else { None }
    }
}

impl Drop for KeyedGuard<'_> {
    fn drop(&mut self) {
        self.mutex.locked_keys.lock().remove(&self.key);
        self.mutex.unlock_condvar.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn try_lock_fails_only_for_locked_key() {
        let mutex = KeyedMutex::default();
        let _guard = mutex.lock("a");

        assert!(mutex.try_lock("a").is_none());
        assert!(mutex.try_lock("b").is_some());
    }

    #[test]
    fn dropping_guard_removes_key() {
        let mutex = KeyedMutex::default();

        drop(mutex.lock("a"));

        assert!(mutex.locked_keys.lock().is_empty());
    }
}
