//! A set of small numbers, as one bit for each.

use std::ops::Range;

/// Grows as far as its highest member, so an empty set takes no memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bits {
    words: Vec<u64>,
    len: u64,
}

impl Bits {
    /// The number of members.
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    #[inline]
    pub(crate) fn contains(&self, number: usize) -> bool {
        self.words.get(number / 64).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    #[inline]
    pub(crate) fn set(&mut self, number: usize, is_member: bool) {
        if self.contains(number) == is_member {
            return;
        }
        if self.words.len() <= number / 64 {
            self.words.resize(number / 64 + 1, 0);
        }
        self.words[number / 64] ^= 1 << (number % 64);
        self.len = if is_member { self.len + 1 } else { self.len - 1 };
    }

    pub(crate) fn swap(&mut self, first: usize, second: usize) {
        let (had_first, had_second) = (self.contains(first), self.contains(second));
        self.set(first, had_second);
        self.set(second, had_first);
    }

    /// The members in `range`, in rising order.
    pub(crate) fn within(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let words = (range.start / 64..range.end.div_ceil(64))
            .filter_map(|at| Some((at, *self.words.get(at)?)));
        let members = words.flat_map(|(at, word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests
                .take_while(|&rest| rest != 0)
                .map(move |rest| 64 * at + rest.trailing_zeros() as usize)
        });
        members.filter(move |number| range.contains(number))
    }
}
