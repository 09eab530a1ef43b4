//! Keeps, of all messages from one clock to another, the few that limit how the two can be related.

use ranktrace_model::LocalNs;

/// More are left only where a clock's rate keeps changing, and then no line fits anyway.
const MAX_POINTS: usize = 256;

/// A line that passes below the corners of the points' lower convex hull passes below them all.
#[derive(Clone, Default)]
pub(super) struct Hull {
    /// When each was sent and received.
    points: Vec<(LocalNs, LocalNs)>,
    corners: usize,
}

impl Hull {
    #[inline]
    pub fn add(&mut self, sent: LocalNs, received: LocalNs) {
        self.points.push((sent, received));
        if self.points.len() > 2 * self.corners + 16 {
            self.reduce();
        }
    }

    pub fn corners(&mut self) -> &[(LocalNs, LocalNs)] {
        self.reduce();
        &self.points
    }

    fn reduce(&mut self) {
        let points = &mut self.points;
        points.sort_unstable();
        points.dedup_by_key(|point| point.0);
        let span = |a: LocalNs, b: LocalNs| i128::from(b.0) - i128::from(a.0);
        let from = |a: (_, _), b: (_, _)| (span(a.0, b.0), span(a.1, b.1));
        let mut kept = 0;
        for at in 0..points.len() {
            while kept >= 2 {
                let (middle, last) = (from(points[kept - 2], points[kept - 1]), from(points[kept - 2], points[at]));
                if middle.0.saturating_mul(last.1) > middle.1.saturating_mul(last.0) {
                    break;
                }
                kept -= 1;
            }
            points[kept] = points[at];
            kept += 1;
        }
        points.truncate(kept);
        if kept > MAX_POINTS {
            *points = points.iter().copied().step_by(2).collect();
        }
        self.corners = points.len();
    }
}
