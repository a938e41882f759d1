//! Results of any kind, in each of their forms.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use super::document::{Block, Document};
use super::header::{Body, Files, Header, Report, to_json};
use crate::error::Result;
use crate::note::Note;

/// A [`Body`] whose type is forgotten.
trait AnyBody: Send + Sync + RefUnwindSafe {
    fn json(&self, header: Header) -> Result<String>;
    fn describe(&self, header: &Header) -> Document;
    fn curves(&self) -> Files;
}

impl<T: Body> AnyBody for T {
    fn json(&self, header: Header) -> Result<String> {
        to_json(&Report { header, body: self })
    }

    fn describe(&self, header: &Header) -> Document {
        self.document(header)
    }

    fn curves(&self) -> Files {
        self.curve_files()
    }
}

/// All that a command prints, and writes in its folder. Each form is made when it is asked for.
#[derive(Clone)]
pub struct Results {
    pub(crate) header: Header,
    body: Arc<dyn AnyBody>,
    pub(crate) files: Files,
    /// Further sections of the page.
    pub(crate) pictures: Vec<Block>,
    pub(crate) checkpoints: Option<PathBuf>,
}

impl<T: Body> From<Report<T>> for Results {
    fn from(Report { header, body }: Report<T>) -> Self {
        Self::new(header, body, Vec::new())
    }
}

impl Results {
    pub(crate) fn new(header: Header, body: impl Body, files: Files) -> Self {
        Self { header, body: Arc::new(body), files, pictures: Vec::new(), checkpoints: None }
    }

    fn document(&self) -> Document {
        self.header.completed(self.body.describe(&self.header), &self.pictures)
    }

    /// What `--json` prints.
    ///
    /// # Errors
    /// If that cannot be written as JSON.
    pub fn json(&self) -> Result<String> {
        self.body.json(self.header.clone())
    }

    /// What a terminal shows.
    pub fn text(&self) -> String {
        self.document().text()
    }

    /// The page, which needs no other file.
    pub fn html(&self) -> String {
        self.document().html()
    }

    /// The other files, by their paths in the folder: curves, and the decisions on the test rows.
    pub fn files(&self) -> Vec<(String, Vec<u8>)> {
        [self.files.clone(), self.body.curves()].concat()
    }

    /// What was skipped, guessed or found on the way.
    pub fn notes(&self) -> &[Note] {
        &self.header.notes
    }

    /// Removes any checkpoints of the work. Call it once what you need is saved.
    pub fn discard_checkpoints(&self) {
        // What cannot be removed only takes up room.
        let _ = self.checkpoints.as_ref().map(std::fs::remove_dir_all);
    }
}

impl fmt::Debug for Results {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.header.fmt(out)
    }
}
