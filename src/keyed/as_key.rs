//! The forms in which a key can be passed.

use std::borrow::Borrow;
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;

/// A borrowed form of the key `K`, as `HashMap::get` takes: `K` itself, or `str` for a `String`, an
/// `Arc<str>`, an `Rc<str>` or a `Box<str>`, and likewise for slices. It is copied only when the
/// key is new. This trait is sealed.
#[expect(private_bounds, reason = "that seals it")]
pub trait AsKey<K>: Hash + Eq + Borrowed<K> {}

impl<K, Q: Hash + Eq + Borrowed<K> + ?Sized> AsKey<K> for Q {}

pub(crate) trait Borrowed<K> {
    fn is(&self, key: &K) -> bool;

    fn to_key(&self) -> K;
}

impl<K: Borrow<Q>, Q: Eq + ToOwned<Owned: IntoKey<K>> + ?Sized> Borrowed<K> for Q {
    #[inline]
    fn is(&self, key: &K) -> bool {
        self == key.borrow()
    }

    #[inline]
    fn to_key(&self) -> K {
        self.to_owned().into_key()
    }
}

/// `Into` for only a few types, so that `K` is still inferred from any other key.
pub(crate) trait IntoKey<K> {
    fn into_key(self) -> K;
}

impl<K> IntoKey<K> for K {
    #[inline]
    fn into_key(self) -> K {
        self
    }
}

macro_rules! behind_pointers {
    ($($pointer:ident),+) => {$(
        impl IntoKey<$pointer<str>> for String {
            fn into_key(self) -> $pointer<str> {
                self.into()
            }
        }

        impl<T> IntoKey<$pointer<[T]>> for Vec<T> {
            fn into_key(self) -> $pointer<[T]> {
                self.into()
            }
        }
    )+};
}

behind_pointers!(Arc, Rc, Box);
