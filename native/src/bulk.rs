//! Bulk adds. Over many ids nearly every access misses the cache, so each loop asks for memory well
//! before it needs it, which JavaScript cannot do.
//!
//! All accesses are relaxed: the calling thread is the only writer of what it touches here, and the
//! drain needs no more than untorn totals.

use crate::layout::NO_CELL;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// How many ids ahead to prefetch: about one trip to memory.
const AHEAD: usize = 32;
const GOLDEN: u32 = 0x9e37_79b1;

pub fn find_cells(slots: &[AtomicI32], ids: &[AtomicI32], cells: &[AtomicI32]) -> usize {
    assert!(slots.len().is_power_of_two() && slots.len() >= 4 && cells.len() >= ids.len());
    let shift = (slots.len() as u32).leading_zeros() + 1;
    let home = |id: i32| ((id as u32).wrapping_mul(GOLDEN) >> shift) as usize & !1;
    let mask = slots.len() - 1;
    let mut missing = 0;
    for (i, (id, found)) in ids.iter().zip(cells).enumerate() {
        if let Some(later) = ids.get(i + AHEAD) {
            prefetch(slots, home(later.load(Relaxed)));
        }
        let id = id.load(Relaxed);
        let mut at = home(id);
        let cell = loop {
            let cell = slots[(at + 1) & mask].load(Relaxed);
            if slots[at & mask].load(Relaxed) == id || cell == NO_CELL {
                break cell;
            }
            at += 2;
        };
        found.store(cell, Relaxed);
        missing += usize::from(cell == NO_CELL);
    }
    missing
}

pub fn add_to_cells(words: &[AtomicI32], cells: &[AtomicI32], deltas: &[AtomicI32]) -> usize {
    match deltas {
        [only] => add_each(words, cells, std::iter::repeat(only.load(Relaxed))),
        _ => add_each(words, cells, deltas.iter().map(|delta| delta.load(Relaxed))),
    }
}

fn add_each(words: &[AtomicI32], cells: &[AtomicI32], deltas: impl Iterator<Item = i32>) -> usize {
    for (i, (cell, delta)) in cells.iter().zip(deltas).enumerate() {
        if let Some(later) = cells.get(i + AHEAD) {
            prefetch(words, later.load(Relaxed) as usize);
        }
        let total = &words[cell.load(Relaxed) as usize];
        match total.load(Relaxed).checked_add(delta) {
            Some(sum) => total.store(sum, Relaxed),
            None => return i,
        }
    }
    cells.len()
}

#[inline(always)]
#[allow(unused_variables, reason = "on other processors this does nothing")]
fn prefetch(words: &[AtomicI32], index: usize) {
    let address = words.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::{values, words};

    #[test]
    fn a_search_wraps_around_the_table() {
        // In a table of four slots, 3 and 8 both start at the last.
        let slots = words([8, 80, 0, 0, 0, 0, 3, 30]);
        let cells = words([-1; 3]);
        assert_eq!(find_cells(&slots, &words([3, 8, 5]), &cells), 1);
        assert_eq!(values(&cells), [30, 80, NO_CELL]);
    }

    #[test]
    fn adding_stops_before_a_total_would_wrap() {
        let totals = words([0, i32::MAX - 1, 0]);
        assert_eq!(add_to_cells(&totals, &words([2, 1, 1, 2]), &words([1])), 2);
        assert_eq!(values(&totals), [0, i32::MAX, 1]);
    }

    #[test]
    fn each_cell_takes_its_own_delta() {
        let totals = words([0; 3]);
        assert_eq!(add_to_cells(&totals, &words([1, 2, 1]), &words([5, -7, 1])), 3);
        assert_eq!(values(&totals), [0, 6, -7]);
    }
}
