//! Recording under one version of the settings, and beginning a recording.

use std::{io, path::Path, sync::Arc};

use super::{
    cast::{Cast, header},
    disk::Disk,
    folder::{CastFile, Folder, file_name},
    gaps::{Gap, Gaps},
    live::Recording,
};
use crate::{config::RecordingConfig, refusal::Refusal, sessions::Session, telemetry::Metrics};

/// How many of the longest recordings the folder holds.
const LONGEST_IN_FOLDER: u64 = 8;

pub struct Recorder {
    folder: Arc<Folder>,
    disk: Disk,
    keeps_input: bool,
    is_required: bool,
    metrics: Arc<Metrics>,
}

/// A file with only its header. It is removed unless the session begins.
pub struct Prepared {
    pub name: String,
    /// `None` once the session has begun.
    parts: Option<(CastFile, Cast)>,
    disk: Disk,
    gaps: Gaps,
    max_bytes: u64,
}

impl Recorder {
    /// It goes on with the `running` one's count of the folder, if that still fits.
    pub fn new(settings: &RecordingConfig, running: Option<&Self>, metrics: &Arc<Metrics>) -> Self {
        for gap in Gap::ALL {
            metrics.recording_gaps.start_at_zero([gap.label()]);
        }
        let max_bytes = (settings.max_mib as u64) << 20;
        let is_same =
            |running: &&Self| running.folder.path == settings.path && running.folder.max_bytes == max_bytes;
        let (folder, disk) = match running.filter(is_same) {
            Some(running) => (running.folder.clone(), running.disk.clone()),
            None => (
                Arc::new(Folder::new(&settings.path, max_bytes, metrics.recordings_deleted.clone())),
                Disk::new(),
            ),
        };
        Self {
            folder,
            disk,
            keeps_input: settings.input,
            is_required: settings.required,
            metrics: metrics.clone(),
        }
    }

    /// Checks that recordings could be written to `path`, and leaves nothing behind.
    pub async fn probe(path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        let probe = move || {
            Folder::prepare(path.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new(".")))
        };
        Disk::new().attempt(probe).await
    }

    /// Makes the file, which must come before the request is sent: over WebSocket the command starts at once.
    /// `None` if that fails and the session may go on without.
    pub async fn prepare(
        &self,
        session: &Session,
        command: &[String],
        has_tty: bool,
    ) -> Result<Option<Prepared>, Refusal> {
        let name = file_name(session);
        let header = header(&name, session, command, has_tty);
        let gaps = Gaps::new(&session.id, self.is_required, self.metrics.recording_gaps.clone());
        let cast = Cast::new(has_tty, self.keeps_input);
        let folder = self.folder.clone();
        let max_bytes = folder.max_bytes / LONGEST_IN_FOLDER;
        let its_gaps = gaps.clone();
        let disk = self.disk.clone();
        let created = self.disk.attempt(move || {
            let parts = Some((folder.create(&name, &header)?, cast));
            Ok(Prepared { name, parts, disk, gaps: its_gaps, max_bytes })
        });
        match created.await {
            Ok(prepared) => Ok(Some(prepared)),
            Err(error) => gaps.report(Gap::Disk, &error.to_string()).map_or(Ok(None), Err),
        }
    }
}

impl Prepared {
    pub fn begin(mut self) -> Option<Recording> {
        let (file, cast) = self.parts.take()?;
        Some(Recording::start(file, self.disk.clone(), cast, self.gaps.clone(), self.max_bytes))
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        if let Some((file, _)) = self.parts.take() {
            let disk = self.disk.clone();
            tokio::spawn(async move { disk.run(move || file.remove()).await });
        }
    }
}
