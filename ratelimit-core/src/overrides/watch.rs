//! Reads a file of settings, and notices when it has changed.
//!
//! A change is a difference in what the path leads to. Unlike a file system's events or times,
//! that works the same for an edit, a rename, a swapped symlink and a mounted volume.
//! Only a large file's metadata is consulted, so that it need not be read at every look.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const MAX_MEBIBYTES: u64 = 16;
/// How many looks in a row must agree, so that a file is not taken while it is being written.
const STEADY_LOOKS: u32 = 3;
/// `generate > file` leaves the file empty for as long as it runs, and a replacement may be missing.
const STEADY_LOOKS_AT_NOTHING: u32 = 9;
/// A file above this size is read less often while its metadata stays the same.
const LARGE_BYTES: u64 = 256 << 10;
/// A large file is read at this many looks after its metadata changes, since some times are coarse.
const CLOSE_LOOKS: u64 = 12;
/// After those it is read once in this many looks, in case its metadata hides a change.
const LOOKS_PER_READ: u64 = 40;

/// The text of the file, or why there is none.
pub(super) type Contents = Result<String, String>;

/// A file of settings that is read again when it changes, though never while it is being written.
#[derive(Debug)]
#[cfg_attr(not(feature = "redis"), expect(unreachable_pub, reason = "`admin` exports it"))]
pub struct WatchedFile {
    path: PathBuf,
    hasher: ahash::RandomState,
    /// The hash of what was last loaded or reported.
    settled: u64,
    /// The hash of what was found since, and how many times in a row.
    pending: Option<(u64, u32)>,
    /// The metadata of a large file, and how many looks have found it unchanged.
    stamp: (Option<Stamp>, u64),
}

/// The metadata that changes when a file is written or replaced.
#[derive(Debug, PartialEq, Eq)]
struct Stamp {
    length: u64,
    modified: SystemTime,
    /// The inode and the time of its last change, which a copy that keeps times cannot keep.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl Stamp {
    /// Returns `None` unless the path leads to a large file.
    fn of(path: &Path) -> Option<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        let metadata = std::fs::metadata(path).ok().filter(|file| file.len() > LARGE_BYTES)?;
        Some(Self {
            length: metadata.len(),
            modified: metadata.modified().ok()?,
            #[cfg(unix)]
            inode: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}

#[cfg_attr(not(feature = "redis"), expect(unreachable_pub, reason = "`admin` exports it"))]
impl WatchedFile {
    /// Starts to watch, and gives the file's text, or why it has none.
    pub fn start(path: &Path) -> (Self, Result<String, String>) {
        // The process may change its directory. Symlinks stay unresolved, as they may be swapped.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let (contents, hasher) = (read(&path), ahash::RandomState::new());
        let settled = hasher.hash_one(&contents);
        (Self { path, hasher, settled, pending: None, stamp: (None, 0) }, contents)
    }

    /// The file's absolute path.
    #[must_use]
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the same once for each change. It blocks, and is to be called four times a second.
    pub fn look(&mut self) -> Option<Result<String, String>> {
        if !self.is_worth_reading() {
            return None;
        }
        let (contents, pending) = (read(&self.path), self.pending.take());
        let hash = self.hasher.hash_one(&contents);
        if hash == self.settled {
            return None;
        }
        let looks = 1 + pending.filter(|(last, _)| *last == hash).map_or(0, |(_, looks)| looks);
        let has_text = contents.as_ref().is_ok_and(|text| !text.trim().is_empty());
        if looks < if has_text { STEADY_LOOKS } else { STEADY_LOOKS_AT_NOTHING } {
            self.pending = Some((hash, looks));
            return None;
        }
        self.settled = hash;
        Some(contents)
    }

    fn is_worth_reading(&mut self) -> bool {
        let stamp = Stamp::of(&self.path);
        let looks = if stamp.is_some() && stamp == self.stamp.0 { self.stamp.1 + 1 } else { 0 };
        self.stamp = (stamp, looks);
        self.pending.is_some() || looks < CLOSE_LOOKS || looks.is_multiple_of(LOOKS_PER_READ)
    }
}

pub(super) fn read(path: &Path) -> Contents {
    let unreadable = |error: std::io::Error| format!("cannot read it: {error}");
    let too_large = || format!("it is larger than {MAX_MEBIBYTES} MiB: check the path");
    let most = MAX_MEBIBYTES << 20;
    // Opening a pipe would block until something writes to it.
    let metadata = std::fs::metadata(path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err("it is not a regular file: give the path of one".into());
    } else if metadata.len() > most {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(metadata.len().try_into().unwrap_or(0));
    let file = std::fs::File::open(path).map_err(unreadable)?;
    if file.take(most + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > most {
        return Err(too_large());
    }
    String::from_utf8(bytes).map_err(|_| "it is not UTF-8: save it as UTF-8".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const OFF: &str = "[[override]]\npolicy = 'p'\nmode = 'off'\n";

    /// Writes each text and looks once, and gives each change that is taken.
    fn changes(texts: &[&str]) -> Vec<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, OFF).unwrap();
        let (mut watch, _) = WatchedFile::start(file.path());
        let look = |text: &&str| {
            std::fs::write(&file, text).unwrap();
            Some(watch.look()?.unwrap())
        };
        texts.iter().filter_map(look).collect()
    }

    #[test]
    fn a_file_that_is_still_being_written_is_not_taken() {
        let whole = format!("{OFF}[[exempt]]\nusers = [1, 2]\n");
        let mut texts: Vec<_> = (0..whole.len()).flat_map(|end| [&whole[..end]; 2]).collect();
        texts.extend([&*whole; 10]);
        assert_eq!(changes(&texts), [whole]);
    }

    #[test]
    fn an_empty_file_is_taken_only_once_it_has_stayed_empty() {
        assert_eq!(changes(&["", "", "", "", "", "", "", "", OFF, "", ""]), [""; 0]);
        assert_eq!(changes(&[""; 20]), [""]);
    }

    #[test]
    fn a_large_file_is_seldom_read_while_idle_and_its_change_is_taken_as_soon() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let padding = "#".repeat(300_000);
        std::fs::write(&file, format!("{OFF}{padding}")).unwrap();
        let (mut watch, _) = WatchedFile::start(file.path());
        assert_eq!((0..100).filter(|_| watch.is_worth_reading()).count(), 14);

        // The new file has the same length and time.
        let new = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&new, format!("{}{padding}", OFF.replace("'p'", "'q'"))).unwrap();
        new.as_file().set_modified(file.path().metadata().unwrap().modified().unwrap()).unwrap();
        new.persist(&file).unwrap();
        assert_eq!([(); 4].map(|()| watch.look().is_some()), [false, false, true, false]);
    }

    #[test]
    fn a_change_is_given_once() {
        assert_eq!(changes(&["[[override]"; 20]), ["[[override]"]);
    }
}
