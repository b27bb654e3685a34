//! A counted set of positions, held as ranges, so that a FIFO backlog of any length is one entry.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Position;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Range<Position>>", into = "Vec<Range<Position>>")]
pub struct Ranges {
    /// From end to start, so that taking from the front of a range changes no key.
    starts: BTreeMap<Position, Position>,
    count: u64,
}

impl Ranges {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// How many separate ranges the set is made of.
    pub fn pieces(&self) -> usize {
        self.starts.len()
    }

    pub fn first(&self) -> Option<Range<Position>> {
        self.starts
            .first_key_value()
            .map(|(&end, &start)| start..end)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Range<Position>> {
        self.starts.iter().map(|(&end, &start)| start..end)
    }

    /// The parts of the set that lie within `bounds`.
    pub fn within(&self, bounds: Range<Position>) -> impl Iterator<Item = Range<Position>> {
        self.starts
            .range(bounds.start.saturating_add(1)..)
            .map(move |(&end, &start)| start.max(bounds.start)..end.min(bounds.end))
            .take_while(|range| !range.is_empty())
    }

    pub fn contains(&self, position: Position) -> bool {
        let around = position..position.saturating_add(1);
        self.within(around).next().is_some()
    }

    pub fn count_within(&self, bounds: Range<Position>) -> u64 {
        self.within(bounds).map(|part| part.end - part.start).sum()
    }

    pub fn insert(&mut self, mut range: Range<Position>) {
        if range.is_empty() {
            return;
        }

        while let Some((&end, &start)) = self.starts.range(range.start..).next()
            && start <= range.end
        {
            self.starts.remove(&end);
            self.count -= end - start;
            range = start.min(range.start)..end.max(range.end);
        }

        self.count += range.end - range.start;
        self.starts.insert(range.end, range.start);
    }

    pub fn remove(&mut self, range: Range<Position>) {
        self.take(range, |_| {});
    }

    /// Removes a range, and reports each part of it that was in the set.
    pub fn take(&mut self, mut range: Range<Position>, mut taken: impl FnMut(Range<Position>)) {
        while !range.is_empty()
            && let Some((&end, slot)) = self.starts.range_mut(range.start + 1..).next()
            && *slot < range.end
        {
            let start = *slot;
            let part = start.max(range.start)..end.min(range.end);

            if part.end < end {
                *slot = part.end;
            } else {
                self.starts.remove(&end);
            }
            if start < part.start {
                self.starts.insert(part.start, start);
            }

            self.count -= part.end - part.start;
            range.start = part.end;
            taken(part);
        }
    }
}

impl Extend<Range<Position>> for Ranges {
    fn extend<I: IntoIterator<Item = Range<Position>>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

impl FromIterator<Range<Position>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<Position>>>(ranges: I) -> Self {
        let mut set = Self::default();
        set.extend(ranges);
        set
    }
}

impl From<Vec<Range<Position>>> for Ranges {
    fn from(ranges: Vec<Range<Position>>) -> Self {
        ranges.into_iter().collect()
    }
}

impl From<Ranges> for Vec<Range<Position>> {
    fn from(ranges: Ranges) -> Self {
        ranges.iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn behaves_like_a_plain_set(steps: Vec<(bool, u8, u8)>) {
            let mut ranges = Ranges::default();
            let mut model = BTreeSet::new();

            for (adds, start, size) in steps {
                let range = u64::from(start % 64)..u64::from(start % 64 + size % 12);
                let present: Vec<u64> = model.range(range.clone()).copied().collect();
                prop_assert_eq!(&ranges.within(range.clone()).flatten().collect::<Vec<_>>(), &present);

                if adds {
                    ranges.insert(range.clone());
                    model.extend(range);
                } else {
                    let mut taken = Vec::new();
                    ranges.take(range.clone(), |part| taken.extend(part));
                    prop_assert_eq!(taken, present);
                    model.retain(|position| !range.contains(position));
                }

                prop_assert_eq!(ranges.count(), model.len() as u64);
                prop_assert!(ranges.iter().flatten().eq(model.iter().copied()));
                prop_assert!(ranges.iter().zip(ranges.iter().skip(1)).all(|(a, b)| a.end < b.start));
            }
        }
    }
}
