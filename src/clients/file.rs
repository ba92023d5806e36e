//! Replaces a file in one step, so that nobody reads half of it and an interruption leaves the old one.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use tempfile::NamedTempFile;

pub enum Draft {
    Beside(NamedTempFile, PathBuf),
    /// A pipe, a device or a link, which must be written through and not replaced.
    Direct(File),
}

impl Draft {
    pub fn of(path: &Path) -> Result<Self> {
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return Ok(Self::Direct(File::create(path)?));
        }
        let folder = std::path::absolute(path)?.with_file_name("");
        Ok(Self::Beside(tempfile::Builder::new().prefix(".stockroom-").tempfile_in(folder)?, path.into()))
    }

    pub fn holding(path: &Path, content: &[u8]) -> Result<Self> {
        let mut draft = Self::of(path)?;
        draft.file().write_all(content)?;
        Ok(draft)
    }

    /// Begins a CSV file with the byte order mark, without which Excel reads Chinese text in the wrong encoding.
    pub fn of_csv(path: &Path) -> Result<Self> {
        let mut draft = Self::of(path)?;
        if let Self::Beside(file, _) = &mut draft {
            file.write_all("\u{feff}".as_bytes())?;
        }
        Ok(draft)
    }

    pub fn file(&mut self) -> &mut File {
        match self {
            Self::Beside(file, _) => file.as_file_mut(),
            Self::Direct(file) => file,
        }
    }

    pub fn finish(self) -> Result<()> {
        if let Self::Beside(file, path) = self {
            file.persist(path)?;
        }
        Ok(())
    }
}
