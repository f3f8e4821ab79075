//! The recorder under one version of the settings, which checks whether a session can be recorded and starts
//! its recording.

use std::{io, path::Path, sync::Arc};

use tokio_util::task::AbortOnDropHandle;

use super::{
    cast::{Cast, header},
    dir::Folder,
    disk::Disk,
    files::SessionFiles,
    gaps::{Gap, Gaps, NO_ROOM},
    name::FileName,
    session::Recording,
};
use crate::{
    common::{
        config::RecordingConfig,
        refusal::{Reason, Refusal},
        telemetry::{Metrics, Scrape},
    },
    net::budget::Account,
    resources::sessions::Session,
};

/// The quota that a user must have left, in addition to the header, to open a new session.
const ROOM_TO_BEGIN: u64 = 16 << 10;

pub struct Recorder {
    folder: Arc<Folder>,
    disk: Disk,
    surveyor: Arc<AbortOnDropHandle<()>>,
    keeps_input: bool,
    is_required: bool,
    metrics: Arc<Metrics>,
}

/// A recording for a session that the apiserver has not accepted yet. It has no file and uses no quota.
pub struct Prepared {
    pub name: String,
    files: SessionFiles,
    cast: Cast,
    disk: Disk,
    gaps: Gaps,
}

impl Recorder {
    /// Creates a recorder, which keeps the `running` recorder's counts if the directory is the same.
    pub fn new(settings: &RecordingConfig, running: Option<&Self>, metrics: &Arc<Metrics>) -> Self {
        for gap in Gap::ALL {
            metrics.recording_gaps.start_at_zero([gap.label()]);
        }
        let (folder, disk, surveyor) = match running.filter(|running| running.folder.path == settings.path) {
            Some(running) => (running.folder.clone(), running.disk.clone(), running.surveyor.clone()),
            None => {
                let folder = Arc::new(Folder::new(settings, metrics.recordings_deleted.clone()));
                let disk = Disk::new();
                let surveyor = tokio::spawn(folder.clone().keep_surveying(disk.clone()));
                (folder, disk, Arc::new(AbortOnDropHandle::new(surveyor)))
            }
        };
        folder.configure(settings);
        Self {
            folder,
            disk,
            surveyor,
            keeps_input: settings.input,
            is_required: settings.required,
            metrics: metrics.clone(),
        }
    }

    /// Checks that recordings could be written to `path`, without leaving anything behind.
    pub async fn probe(path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        let probe = move || {
            Folder::prepare(path.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new(".")))
        };
        Disk::new().attempt(probe).await
    }

    /// Checks that the session can be recorded. This must happen before the request is sent, because over
    /// WebSocket the command starts immediately. Returns `None` if the session cannot be recorded and may
    /// continue anyway.
    pub async fn prepare(
        &self,
        session: &Session,
        command: &[String],
        has_tty: bool,
    ) -> Result<Option<Prepared>, Refusal> {
        let name = FileName::of(session);
        let header = header(&name.to_string(), session, command, has_tty);
        let gaps = self.gaps(&session.id);
        let folder = self.folder.clone();
        let checked =
            self.disk.attempt(move || Folder::prepare(&folder.path).and_then(|()| folder.measure_volume()));
        if let Err(error) = checked.await {
            return gaps.report(Gap::Disk, &error.to_string()).map_or(Ok(None), Err);
        }
        if !self.folder.has_room(&name.owner, ROOM_TO_BEGIN + header.to_string().len() as u64) {
            return gaps.report(Gap::NoRoom, NO_ROOM).map_or(Ok(None), Err);
        }
        Ok(Some(Prepared {
            name: name.to_string(),
            files: SessionFiles::new(self.folder.clone(), name, header),
            cast: Cast::new(has_tty, self.keeps_input),
            disk: self.disk.clone(),
            gaps,
        }))
    }

    /// Refuses a request that could run a command through the kubelet's own API, unless recording is optional.
    pub fn check_node_proxy(&self, request_id: &str) -> Result<(), Refusal> {
        if !self.is_required {
            self.gaps(request_id).report(Gap::NodeProxy, "it goes through nodes/proxy");
            return Ok(());
        }
        let message =
            "recording is required, and a command through nodes/proxy cannot be recorded; use kubectl exec";
        Err(Refusal::new(Reason::Forbidden, message))
    }

    pub fn export(&self, scrape: &mut Scrape) {
        let (young, limit) = self.folder.usage();
        scrape.gauge("recordings_kept_bytes", "Recordings that are too young to be deleted", young as i64);
        scrape.gauge("recordings_limit_bytes", "What the folder of recordings may hold", limit as i64);
    }

    fn gaps(&self, session: &str) -> Gaps {
        Gaps::new(session, self.is_required, self.metrics.recording_gaps.clone())
    }
}

impl Prepared {
    pub fn begin(self, account: &Account) -> Recording {
        Recording::start(self.files, self.disk, self.cast, self.gaps, account)
    }
}
