//! A stand-in for Redis that runs what `append.lua` does.

use std::collections::BTreeMap;

use crate::store::protocol::journal::{self, Errand};

/// The script's arguments.
#[derive(Clone)]
pub(super) struct Command {
    key: Vec<u8>,
    write: Option<[Vec<u8>; 3]>,
}

impl Command {
    pub(super) fn new(key: &[u8], errand: Option<&Errand>) -> Self {
        let write = errand.and_then(|errand| {
            let fold = errand.write.as_ref()?;
            Some([journal::entry(&errand.request), fold.mark.clone(), fold.record.clone()])
        });
        Self { key: key.into(), write }
    }
}

#[derive(Clone, Default)]
pub(super) struct Server {
    /// With when each is dropped, in microseconds.
    pub(super) values: BTreeMap<Vec<u8>, (Vec<u8>, f64)>,
    pub(super) runs: u64,
    pub(super) writes: u64,
    /// From when it is set: each value with all its entries since, as if nobody had folded.
    pub(super) unfolded: Option<BTreeMap<Vec<u8>, Vec<u8>>>,
}

fn double(bytes: &[u8], at: usize) -> f64 {
    f64::from_le_bytes(bytes[at..at + 8].try_into().unwrap())
}

impl Server {
    pub(super) fn run(&mut self, Command { key, write }: &Command, now: f64) -> Vec<u8> {
        self.runs += 1;
        let old = self.values.get(key).filter(|it| it.1 >= now).map(|it| it.0.clone());
        let new = write.as_ref().and_then(|write| append(old.as_deref(), write, now));
        if let Some(value) = &new {
            self.writes += 1;
            if let Some((unfolded, [entry, ..])) = self.unfolded.as_mut().zip(write.as_ref()) {
                let append =
                    |long: &mut Vec<u8>| long.extend([&entry[21..], &now.to_le_bytes()].concat());
                unfolded.entry(key.clone()).and_modify(append).or_insert(value.clone());
            }
            self.values.insert(key.clone(), (value.clone(), double(value, 5) + 1e6));
        }
        [&now.to_le_bytes()[..], &new.or(old).unwrap_or_default()].concat()
    }
}

fn append(value: Option<&[u8]>, [entry, mark, fold]: &[Vec<u8>; 3], now: f64) -> Option<Vec<u8>> {
    let tag = &entry[..5];
    let (expires, body) = match value {
        None => (0.0, vec![0]),
        Some(value) if value.starts_with(tag) => {
            let found = value[13..].windows(16).position(|part| part == mark);
            match found.map(|at| &value[13 + at + 16..]) {
                Some([]) => (double(fold, 0), fold[8..].to_vec()),
                Some(rest) => (double(fold, 0).max(double(value, 5)), [&fold[8..], rest].concat()),
                None => (double(value, 5), value[13..].to_vec()),
            }
        }
        Some(value) if mark.len() == 9 && value.starts_with(mark) => {
            (double(fold, 0), value.to_vec())
        }
        Some(_) => return None,
    };
    let expires = expires.max((expires.max(now) + double(entry, 5)).min(now + double(entry, 13)));
    Some([tag, &expires.to_le_bytes(), &body, &entry[21..], &now.to_le_bytes()].concat())
}
