//! The frames of a recording. Each can be found and checked by itself, so a damaged frame does not hide the others.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use crate::domain::Millis;

pub const FORMAT_VERSION: u8 = 1;
/// The first byte never occurs in UTF-8 text.
pub const MAGIC: [u8; 4] = *b"\xF5SRK";
const HEADER_BYTES: usize = 27;
/// The size limit of a payload, whether packed or unpacked.
pub const MOST_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Kind {
    Snapshot = 1,
    AuditView = 2,
    Alerts = 3,
    Orders = 4,
}

pub struct Frame {
    pub version: u8,
    /// None for a kind that a later release added.
    pub kind: Option<Kind>,
    /// A snapshot's place in its chunk. All but the first are packed against the one before.
    pub nth: u8,
    pub at: Millis,
    pub payload: Vec<u8>,
    pub offset: u64,
}

/// The path that a recording is rotated to.
pub fn rotated_path(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

pub fn encode(kind: Kind, nth: u8, at: Millis, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_le_bytes();
    let checksum = crc32fast::hash(payload).to_le_bytes();
    let header = [&MAGIC[..], &[FORMAT_VERSION, kind as u8, nth], &at.to_le_bytes(), &length, &checksum].concat();
    [&header[..], &crc32fast::hash(&header).to_le_bytes(), payload].concat()
}

/// Reads the valid frames, starting at an offset.
pub struct Frames<'a> {
    input: BufReader<&'a File>,
    offset: u64,
    /// The number of damaged ranges that were followed by a valid frame. A truncated end is not counted.
    pub damaged: usize,
}

fn field<const N: usize>(header: &[u8; HEADER_BYTES], from: usize) -> [u8; N] {
    std::array::from_fn(|index| header[from + index])
}

impl<'a> Frames<'a> {
    pub fn new(file: &'a File, offset: u64) -> io::Result<Self> {
        let mut input = BufReader::new(file);
        input.seek(SeekFrom::Start(offset))?;
        Ok(Self { input, offset, damaged: 0 })
    }

    /// Returns how many bytes it read, and the frame if they were one.
    fn attempt(&mut self) -> io::Result<(usize, Option<Frame>)> {
        let mut header = [0; HEADER_BYTES];
        self.input.read_exact(&mut header)?;
        let [length, checksum, own_checksum] = [15, 19, 23].map(|from| u32::from_le_bytes(field(&header, from)));
        if header[..4] != MAGIC || crc32fast::hash(&header[..23]) != own_checksum || length as usize > MOST_BYTES {
            return Ok((HEADER_BYTES, None));
        }
        let mut payload = Vec::new();
        let read = HEADER_BYTES + self.input.by_ref().take(length.into()).read_to_end(&mut payload)?;
        let is_sound = payload.len() == length as usize && crc32fast::hash(&payload) == checksum;
        let [version, kind, nth] = field(&header, 4);
        let at = Millis::from_le_bytes(field(&header, 7));
        let frame = Frame { version, kind: Kind::from_repr(kind), nth, at, payload, offset: self.offset };
        Ok((read, is_sound.then_some(frame)))
    }

    pub fn next(&mut self) -> io::Result<Option<Frame>> {
        let started_at = self.offset;
        loop {
            match self.attempt() {
                Ok((read, Some(frame))) => {
                    self.damaged += usize::from(self.offset != started_at);
                    self.offset += read as u64;
                    return Ok(Some(frame));
                }
                Ok((read, None)) => {
                    self.input.seek_relative(1 - read as i64)?;
                    self.offset += self.input.skip_until(MAGIC[0])? as u64;
                    self.input.seek_relative(-1)?;
                }
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}
