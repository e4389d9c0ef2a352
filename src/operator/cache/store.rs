//! The cached objects of one kind, and that kind's reconcile queue.

use std::{collections::HashMap, sync::Arc};

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use kube::{
    ResourceExt,
    runtime::reflector::{self, ObjectRef, Store, store::Writer},
};
use parking_lot::Mutex;

use crate::k8s::{NamespacedObject, get_namespace, lenient::InvalidObject};

pub struct ObjectCache<K: NamespacedObject> {
    pub store: Store<K>,
    pub(super) writer: Mutex<Writer<K>>,
    /// The objects that are unreadable or exceed a limit, keyed by UID. `store` does not contain them.
    pub(super) invalid_objects: Mutex<HashMap<Option<String>, Arc<InvalidObject>>>,
    /// `None` for a kind that has no controller.
    reconcile_queue: Mutex<Option<UnboundedSender<ObjectRef<K>>>>,
}

impl<K: NamespacedObject> Default for ObjectCache<K> {
    fn default() -> Self {
        let (store, writer) = reflector::store();
        Self { store, writer: Mutex::new(writer), invalid_objects: Mutex::default(), reconcile_queue: Mutex::default() }
    }
}

impl<K: NamespacedObject> ObjectCache<K> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.store.get(&ObjectRef::new(name).within(namespace))
    }

    pub fn list_objects(&self) -> Vec<Arc<K>> {
        self.store.state()
    }

    pub fn list_invalid_objects(&self) -> Vec<Arc<InvalidObject>> {
        self.invalid_objects.lock().values().cloned().collect()
    }

    /// Removes `object` from the invalid objects, unless a later version has replaced it.
    pub fn remove_invalid_object(&self, object: &Arc<InvalidObject>) {
        let mut objects = self.invalid_objects.lock();
        if objects.get(&object.metadata.uid).is_some_and(|current| Arc::ptr_eq(current, object)) {
            objects.remove(&object.metadata.uid);
        }
    }

    /// Returns the receiver of all later `enqueue` calls. Call this once, from the kind's controller.
    pub fn create_reconcile_queue(&self) -> UnboundedReceiver<ObjectRef<K>> {
        let (sender, receiver) = mpsc::unbounded();
        *self.reconcile_queue.lock() = Some(sender);
        receiver
    }

    pub fn enqueue(&self, namespace: &str, name: &str) {
        if let Some(queue) = &*self.reconcile_queue.lock() {
            let _ = queue.unbounded_send(ObjectRef::new(name).within(namespace));
        }
    }

    pub(super) fn enqueue_all(&self) {
        for object in self.list_objects() {
            self.enqueue(get_namespace(&*object), &object.name_any());
        }
    }
}
