//! Sorting that is quick to compile. The standard library's sort adds about 10 kB of code for each closure that it is
//! given, and collecting into a `BTreeMap` or a `BTreeSet` calls it too. With some 170 uses, that slowed every build.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

/// Stable sorts, by a small merge sort.
pub trait MergeSort<T> {
    fn merge_sort_by(&mut self, compare: impl FnMut(&T, &T) -> Ordering);

    fn merge_sort_by_key<K: Ord>(&mut self, mut key: impl FnMut(&T) -> K) {
        self.merge_sort_by(|a, b| key(a).cmp(&key(b)));
    }

    fn merge_sort(&mut self)
    where
        T: Ord,
    {
        self.merge_sort_by(T::cmp);
    }
}

impl<T> MergeSort<T> for [T] {
    fn merge_sort_by(&mut self, compare: impl FnMut(&T, &T) -> Ordering) {
        tiny_sort::stable::sort_by(self, compare);
    }
}

pub trait Ordered: Default {}
impl<K, V> Ordered for BTreeMap<K, V> {}
impl<K> Ordered for BTreeSet<K> {}

pub trait CollectOrdered: Iterator + Sized {
    /// Collects into an ordered map or set by inserting, which needs no sort.
    fn collect_ordered<C: Ordered + Extend<Self::Item> + FromIterator<Self::Item>>(self) -> C {
        let mut collection = C::default();
        collection.extend(self);
        collection
    }
}

impl<I: Iterator> CollectOrdered for I {}
