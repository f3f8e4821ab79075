//! The recorder under one version of the settings, which checks whether a session can be recorded and starts
//! its recording.

use std::{io, path::Path, sync::Arc};

use tokio_util::task::AbortOnDropHandle;

use super::{
    cast::{Cast, header},
    dir::RecordingDir,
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
const MIN_FREE_BYTES: u64 = 16 << 10;

pub struct Recorder {
    dir: Arc<RecordingDir>,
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
        let (dir, disk, surveyor) = match running.filter(|running| running.dir.path == settings.path) {
            Some(running) => (running.dir.clone(), running.disk.clone(), running.surveyor.clone()),
            None => {
                let dir = Arc::new(RecordingDir::new(settings, metrics.recordings_deleted.clone()));
                let disk = Disk::new();
                let surveyor = tokio::spawn(dir.clone().keep_surveying(disk.clone()));
                (dir, disk, Arc::new(AbortOnDropHandle::new(surveyor)))
            }
        };
        dir.configure(settings);
        Self {
            dir,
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
            RecordingDir::prepare(path.ancestors().find(|dir| dir.exists()).unwrap_or(Path::new(".")))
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
        let dir = self.dir.clone();
        let checked =
            self.disk.attempt(move || RecordingDir::prepare(&dir.path).and_then(|()| dir.measure_volume()));
        if let Err(error) = checked.await {
            return gaps.report(Gap::Disk, &error.to_string()).map_or(Ok(None), Err);
        }
        if !self.dir.has_capacity(&name.owner, MIN_FREE_BYTES + header.to_string().len() as u64) {
            return gaps.report(Gap::NoRoom, NO_ROOM).map_or(Ok(None), Err);
        }
        Ok(Some(Prepared {
            name: name.to_string(),
            files: SessionFiles::new(self.dir.clone(), name, header),
            cast: Cast::new(has_tty, self.keeps_input),
            disk: self.disk.clone(),
            gaps,
        }))
    }

    /// Refuses a request that could run a command through the kubelet's own API, unless recording is optional.
    pub fn check_node_proxy(&self, request_id: &str) -> Result<(), Refusal> {
        if !self.is_required {
            self.gaps(request_id).report(Gap::NodeProxy, "the session goes through nodes/proxy");
            return Ok(());
        }
        let message =
            "recording is required, and a command through nodes/proxy cannot be recorded; use kubectl exec";
        Err(Refusal::new(Reason::Forbidden, message))
    }

    pub fn export(&self, scrape: &mut Scrape) {
        let (young, limit) = self.dir.usage();
        scrape.gauge("recordings_kept_bytes", "Recordings that are too young to be deleted", young as i64);
        scrape.gauge("recordings_limit_bytes", "The size limit of the directory of recordings", limit as i64);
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
