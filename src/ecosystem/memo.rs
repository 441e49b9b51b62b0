//! Values that are made once, when they are first asked for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::rc::Rc;

pub(super) struct Memo<K, V>(RefCell<HashMap<K, Rc<V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Hash + Eq, V> Memo<K, V> {
    pub fn get_or_make(&self, key: K, make: impl FnOnce(&K) -> V) -> Rc<V> {
        let mut known = self.0.borrow_mut();
        Rc::clone(
            known
                .entry(key)
                .or_insert_with_key(|key| Rc::new(make(key))),
        )
    }
}
