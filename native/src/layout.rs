//! What the native core needs of `src/counter/shared/layout.ts`, in 32-bit words.

pub const HEADER_WORDS: usize = 384 * 1024 / 4;
pub const PAGE_WORDS: usize = 2048;
pub const CELLS_PER_PAGE: usize = 256;
/// Within a page: how many of its cells are published.
pub const COUNT: usize = 3 * CELLS_PER_PAGE;
pub const NO_CELL: i32 = 0;

const _: () = assert!(COUNT < PAGE_WORDS && HEADER_WORDS.is_multiple_of(PAGE_WORDS));

#[cfg(test)]
pub fn words(values: impl IntoIterator<Item = i32>) -> Vec<std::sync::atomic::AtomicI32> {
    values.into_iter().map(Into::into).collect()
}

#[cfg(test)]
pub fn values(words: &[std::sync::atomic::AtomicI32]) -> Vec<i32> {
    words.iter().map(|word| word.load(std::sync::atomic::Ordering::Relaxed)).collect()
}
