//! Chooses the reader for a run's files.

use crate::file::Progress;
use crate::focus::Focus;
use crate::mpe::MpeLog;
use crate::run::Run;
use crate::step::Source;
use crate::timeline::Recording;

impl Run {
    /// Its clocks are taken as they are, so the caller may want to [align](Run::aligned) them first. MPE's files take
    /// a pass to open. The focus limits only what an [`Item::Totals`](crate::Item::Totals) counts.
    pub fn source(&self, focus: &Focus, progress: &dyn Progress) -> Box<dyn Source + '_> {
        if self.is_mpe() { Box::new(MpeLog::open(self, focus, progress)) } else { Box::new(Recording::new(self)) }
    }
}
