//! An arena that a file backs, so that its counts outlive `kill -9`.
//!
//! A store to a mapped page for which the disk has no room is a SIGBUS. So the arena starts as plain
//! memory, and each chunk is swapped for its part of the file just before its first use, once the disk
//! space is reserved. A chunk that cannot be reserved stays plain memory, and counting goes on.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{Error, ErrorKind, Result};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// The largest page size of an operating system in use.
const CHUNK_BYTES: usize = 64 * 1024;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// ext4, XFS, tmpfs, F2FS and overlayfs. Copy-on-write and network file systems cannot promise space for a rewrite.
const REWRITES_IN_PLACE: [u32; 5] = [0xef53, 0x5846_5342, 0x0102_1994, 0xf2f5_2010, 0x794c_7630];

/// Threads find a mapping by name. A mutex is safe here, as terminating a worker never interrupts native code.
static OPEN: Mutex<BTreeMap<String, Weak<Mapping>>> = Mutex::new(BTreeMap::new());

pub struct Mapping {
    address: usize,
    bytes: usize,
    file: File,
    /// Per chunk: whether the file backs it, once that was tried. It is tried only once, as the swap wipes it.
    backed: Mutex<Vec<Option<bool>>>,
}

impl Mapping {
    pub fn create(name: String, path: &Path, bytes: usize) -> Result<Arc<Self>> {
        if !rewrites_in_place(&File::open(path.parent().ok_or(ErrorKind::InvalidInput)?)?)? {
            return Err(ErrorKind::Unsupported.into());
        }
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path)?;
        let chunks = bytes.div_ceil(CHUNK_BYTES);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let address = unsafe { libc::mmap(std::ptr::null_mut(), chunks * CHUNK_BYTES, READ_WRITE, flags, -1, 0) };
        if address == libc::MAP_FAILED {
            return Err(Error::last_os_error());
        }
        let mapping = Arc::new(Self { address: address as usize, bytes, file, backed: Mutex::new(vec![None; chunks]) });
        let mut open = lock(&OPEN);
        open.retain(|_, other| other.strong_count() > 0);
        open.insert(name, Arc::downgrade(&mapping));
        Ok(mapping)
    }

    pub fn find(name: &str) -> Option<Arc<Self>> {
        lock(&OPEN).get(name)?.upgrade()
    }

    pub fn start(&self) -> *mut u8 {
        self.address as *mut u8
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns whether the file backs all of `range`. Nothing in it may have been written before its first call.
    pub fn back(&self, range: Range<usize>) -> bool {
        let mut backed = lock(&self.backed);
        (range.start / CHUNK_BYTES..range.end.div_ceil(CHUNK_BYTES))
            .all(|chunk| backed.get_mut(chunk).is_some_and(|state| *state.get_or_insert_with(|| self.swap_in(chunk))))
    }

    fn swap_in(&self, chunk: usize) -> bool {
        let (fd, offset) = (self.file.as_raw_fd(), chunk * CHUNK_BYTES);
        // SAFETY: `fd` is open for as long as `self` lives.
        if unsafe { libc::posix_fallocate(fd, offset as libc::off_t, CHUNK_BYTES as libc::off_t) } != 0 {
            return false;
        }
        let (address, flags) = ((self.address + offset) as *mut libc::c_void, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: the chunk lies within this mapping, and zeros replace zeros in one step for every thread.
        unsafe { libc::mmap(address, CHUNK_BYTES, READ_WRITE, flags, fd, offset as libc::off_t) != libc::MAP_FAILED }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every view holds a share of `self`, so none is left.
        unsafe { libc::munmap(self.start().cast(), self.bytes.next_multiple_of(CHUNK_BYTES)) };
    }
}

fn rewrites_in_place(folder: &File) -> Result<bool> {
    let mut stats = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: `stats` has room for the answer, and is read only if one was written.
    match unsafe { (libc::fstatfs(folder.as_raw_fd(), stats.as_mut_ptr()) == 0).then(|| stats.assume_init()) } {
        Some(stats) => Ok(REWRITES_IN_PLACE.contains(&(stats.f_type as u32))),
        None => Err(Error::last_os_error()),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_backed_chunk_reaches_the_file() {
        let path = Path::new("/dev/shm").join(format!("hotlane-mapping-{}", std::process::id()));
        let mapping = Mapping::create("test".into(), &path, 3 * CHUNK_BYTES).unwrap();
        assert!(Mapping::find("test").unwrap().back(CHUNK_BYTES..CHUNK_BYTES + 1));
        // SAFETY: both bytes lie within the mapping, which no other thread has.
        unsafe {
            mapping.start().write(7);
            mapping.start().add(CHUNK_BYTES).write(9);
        }
        assert!(mapping.back(CHUNK_BYTES..CHUNK_BYTES + 1), "backing again keeps what is there");
        assert!(!mapping.back(3 * CHUNK_BYTES..4 * CHUNK_BYTES));
        drop(mapping);

        let stored = std::fs::read(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        assert_eq!((stored.len(), stored[0], stored[CHUNK_BYTES]), (2 * CHUNK_BYTES, 0, 9));
        assert!(Mapping::find("test").is_none());
    }
}
