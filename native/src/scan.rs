//! Finds the cells that changed since the last drain, while their owners go on writing them.

use crate::layout::{CELLS_PER_PAGE, COUNT, HEADER_WORDS, PAGE_WORDS};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

const LANES: usize = 8;
type Lanes = [AtomicI32; LANES];

pub fn find_changed(words: &[AtomicI32], seen: &[AtomicI32], pages: &[AtomicI32], changed: &[AtomicI32]) -> usize {
    let mut found = 0;
    for page in pages.iter().map(|page| page.load(Relaxed) as usize) {
        let start = HEADER_WORDS + page * PAGE_WORDS;
        let first = page * CELLS_PER_PAGE;
        // Pairs with the store that publishes a cell: its tag and label are visible from here on.
        let count = words[start + COUNT].load(Acquire) as usize;
        let totals = words[start..][..CELLS_PER_PAGE].as_chunks().0;
        let before = seen[first..][..CELLS_PER_PAGE].as_chunks().0;
        for (chunk, (totals, before)) in totals.iter().zip(before).take(count.div_ceil(LANES)).enumerate() {
            let mut bits = differing(totals, before);
            while bits != 0 {
                let cell = chunk * LANES + bits.trailing_zeros() as usize;
                if cell < count {
                    changed[found].store((first + cell) as i32, Relaxed);
                    found += 1;
                }
                bits &= bits - 1;
            }
        }
    }
    found
}

/// One bit for each lane that differs. Relaxed will do: a total that is missed now is found next time.
fn differing(a: &Lanes, b: &Lanes) -> u32 {
    (0..LANES).fold(0, |bits, lane| bits | u32::from(a[lane].load(Relaxed) != b[lane].load(Relaxed)) << lane)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::{values, words};

    #[test]
    fn the_scan_lists_the_published_cells_that_changed() {
        for count in 0..=CELLS_PER_PAGE {
            let arena = words(vec![0; HEADER_WORDS + 2 * PAGE_WORDS]);
            let page = &arena[HEADER_WORDS + PAGE_WORDS..];
            page[COUNT].store(count as i32, Relaxed);
            (0..CELLS_PER_PAGE).step_by(3).for_each(|cell| page[cell].store(-1, Relaxed));
            let (seen, pages) = (words([0; 2 * CELLS_PER_PAGE]), words([0, 1]));
            let expected: Vec<i32> = (0..count).step_by(3).map(|cell| (CELLS_PER_PAGE + cell) as i32).collect();

            let changed = words([0; CELLS_PER_PAGE]);
            let found = find_changed(&arena, &seen, &pages, &changed);
            assert_eq!(values(&changed[..found]), expected);
        }
    }
}
