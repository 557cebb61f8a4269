//! Turns a file or standard input, plain or gzip, into numbered lines of a bounded length.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::GzDecoder;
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
    /// This is CR if the first line ends in CR alone.
    end: Option<u8>,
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
        let bytes: Box<dyn Read> = if is_gzip {
            Box::new(Members(Some(GzDecoder::new(BufReader::with_capacity(BUFFER, source)))))
        } else {
            Box::new(source)
        };
        // This drops a byte order mark and decodes UTF-16. Any other bytes pass as they are.
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let reader = BufReader::with_capacity(BUFFER, Box::new(text) as Box<dyn Read>);
        Ok(Self { reader, end: None, line: Vec::new(), number: 0 })
    }

    pub(super) fn next(&mut self) -> io::Result<Line<'_>> {
        self.line.clear();
        self.number += 1;
        match self.read() {
            Ok(0) => Ok(Line::End),
            Ok(..=LONGEST) => Ok(Line::Text(without_end(&self.line))),
            Ok(_) => Ok(Line::Unreadable("it is longer than 1 MiB")),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.reader = BufReader::with_capacity(0, Box::new(io::empty()));
                Ok(Line::Unreadable("the gzip data is cut short here"))
            }
            Err(error) => Err(error),
        }
    }

    fn read(&mut self) -> io::Result<usize> {
        // `copytruncate` leaves zeros for all that it has taken away.
        skip_zeros(&mut self.reader)?;
        while self.end.is_none() {
            let Some(byte) = self.reader.by_ref().bytes().next().transpose()? else { break };
            self.line.push(byte);
            let is_cr = byte == b'\r'
                && self.reader.fill_buf()?.first().is_some_and(|next| !b"\r\n".contains(next));
            if is_cr || byte == b'\n' {
                self.end = Some(byte);
                return Ok(self.line.len());
            }
            self.end = (self.line.len() > LONGEST).then_some(b'\n');
        }
        let (end, mut length) = (self.end.unwrap_or(b'\n'), self.line.len());
        loop {
            let buffer = self.reader.fill_buf()?;
            let found = memchr::memchr(end, buffer);
            let taken = found.map_or(buffer.len(), |at| at + 1);
            length += taken;
            if length <= LONGEST {
                self.line.extend_from_slice(&buffer[..taken]);
            }
            self.reader.consume(taken);
            if found.is_some() || taken == 0 {
                return Ok(length);
            }
        }
    }
}

/// The members of a gzip file, which tapes and block devices pad with zeros.
struct Members<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let length = member.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let has_more = skip_zeros(member.get_mut())?;
            self.0 = self
                .0
                .take()
                .filter(|_| has_more)
                .map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

fn without_end(mut line: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = line {
        line = rest;
    }
    line
}

/// Returns whether anything follows the zeros.
fn skip_zeros(reader: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let buffer = reader.fill_buf()?;
        match buffer.iter().take_while(|byte| **byte == 0).count() {
            0 => return Ok(!buffer.is_empty()),
            zeros => reader.consume(zeros),
        }
    }
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}
