//! The steps that replace a CA. A request names a state and not an action, so that it can be repeated.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum RotationStep {
    /// Both CAs are published, and the old one signs
    Publish,
    /// Both CAs are published, and the new one signs
    Sign,
    /// Only the new CA is kept
    Drop,
}

impl RotationStep {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Publish => "publish",
            Self::Sign => "sign",
            Self::Drop => "drop",
        }
    }
}

/// The last step that was taken towards the CA with the number `generation`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RotationState {
    pub generation: u32,
    pub step: RotationStep,
}

#[derive(Debug, thiserror::Error)]
#[error("the CA's rotation is at {taken}, and cannot go from there to {wanted}. Its next step is {}", taken.next())]
pub struct SkippedStep {
    taken: RotationState,
    wanted: RotationState,
}

impl RotationState {
    pub(super) const FIRST: Self = Self { generation: 1, step: RotationStep::Drop };

    fn next(self) -> Self {
        match self.step {
            RotationStep::Publish => Self { step: RotationStep::Sign, ..self },
            RotationStep::Sign => Self { step: RotationStep::Drop, ..self },
            RotationStep::Drop => {
                Self { generation: self.generation.saturating_add(1), step: RotationStep::Publish }
            }
        }
    }

    /// Checks that `wanted` is this state, the next one or the previous one. A dropped CA cannot come back.
    pub(super) fn check_step_to(self, wanted: Self) -> Result<(), SkippedStep> {
        let goes_back = wanted.next() == self && self.step != RotationStep::Drop;
        if wanted == self || wanted == self.next() || goes_back {
            Ok(())
        } else {
            Err(SkippedStep { taken: self, wanted })
        }
    }

    /// Returns the generations of the CA that signs, and of the other CA that is published.
    pub(super) fn generations(self) -> (u32, Option<u32>) {
        let previous = self.generation.saturating_sub(1);
        match self.step {
            RotationStep::Publish => (previous, Some(self.generation)),
            RotationStep::Sign => (self.generation, Some(previous)),
            RotationStep::Drop => (self.generation, None),
        }
    }
}

impl fmt::Display for RotationState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tls.caRotation.generation={},tls.caRotation.step={}", self.generation, self.step.label())
    }
}
