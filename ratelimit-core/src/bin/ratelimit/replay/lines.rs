//! Turns a file or standard input, plain or gzip, into numbered lines of a bounded length.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

/// A longer line is skipped, so that a file with no line ends cannot fill memory.
pub(super) const LONGEST: usize = 1 << 20;
const BUFFER: usize = 1 << 16;
const GZIP: [u8; 2] = [0x1f, 0x8b];

pub(super) enum Line<'a> {
    /// The line without its end.
    Text(&'a [u8]),
    Unreadable(&'static str),
    End,
}

pub(super) struct Lines {
    reader: BufReader<Box<dyn Read>>,
    line: Vec<u8>,
    /// The number of the line that was last returned, from 1.
    pub(super) number: u64,
}

impl Lines {
    pub(super) fn open(path: &Path, progress: &ProgressBar) -> io::Result<Self> {
        let source: Box<dyn Read> =
            if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let (mut source, mut start) = (progress.wrap_read(source), Vec::new());
        source.by_ref().take(GZIP.len() as u64).read_to_end(&mut start)?;
        let is_gzip = start == GZIP;
        let source = Cursor::new(start).chain(source);
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
        // This drops a byte order mark and decodes UTF-16. Any other bytes pass as they are.
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let reader = BufReader::with_capacity(BUFFER, Box::new(text) as Box<dyn Read>);
        Ok(Self { reader, line: Vec::new(), number: 0 })
    }

    pub(super) fn next(&mut self) -> io::Result<Line<'_>> {
        self.line.clear();
        self.number += 1;
        let mut length = 0;
        loop {
            let buffer = match self.reader.fill_buf() {
                Ok([]) if length == 0 => return Ok(Line::End),
                Ok([]) if self.number == 1 && self.line.trim_ascii().contains(&b'\r') => {
                    return Ok(Line::Unreadable("lines end in CR alone: convert them to LF"));
                }
                Ok([]) => break,
                Ok(buffer) => buffer,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    self.reader = BufReader::with_capacity(0, Box::new(io::empty()));
                    return Ok(Line::Unreadable("the gzip data is cut short here"));
                }
                Err(error) => return Err(error),
            };
            let end = memchr::memchr(b'\n', buffer);
            let part = &buffer[..end.unwrap_or(buffer.len())];
            let taken = part.len() + usize::from(end.is_some());
            length += part.len();
            if length <= LONGEST {
                self.line.extend_from_slice(part);
            }
            self.reader.consume(taken);
            if end.is_some() {
                break;
            }
        }
        if length > LONGEST {
            return Ok(Line::Unreadable("it is longer than 1 MiB"));
        }
        Ok(Line::Text(self.line.strip_suffix(b"\r").unwrap_or(&self.line)))
    }
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}
