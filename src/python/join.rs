//! Puts a thread's Python frames in the place of the interpreter's own native frames.

/// Whose code a native frame runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The interpreter's loop, `_PyEval_EvalFrameDefault`.
    Loop,
    /// Any other function of the interpreter's.
    Interpreter,
    Other,
}

/// A frame of the joined stack, by its index in its own list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joined {
    Native(usize),
    Python(usize),
}

/// All lists come innermost first. `entries` says for each Python frame whether it [is an
/// entry](crate::Frame::is_entry).
///
/// Each call of the loop gets the frames up to the next entry. The two lists may disagree: they may be of slightly
/// different moments, and the compiler moves rare parts of the loop elsewhere. So they are matched from their outer
/// ends if the native stack `is_whole`, and the innermost of the interpreter's frames gets what is left over.
pub fn join(native: &[Part], entries: &[bool], is_whole: bool) -> Vec<Joined> {
    let is_own = |at: &usize| native[*at] != Part::Other;
    let loops: Vec<_> = (0..native.len()).filter(|&at| native[at] == Part::Loop).collect();
    let Some(innermost) = loops.first().copied().or((0..native.len()).find(is_own)).filter(|_| !entries.is_empty())
    else {
        return (0..native.len()).map(Joined::Native).collect();
    };
    let calls = entries.split_inclusive(|&is_entry| is_entry).count();
    let mut call = if is_whole { loops.len() as isize - calls as isize } else { 0 };
    // Each Python frame goes to the place of a native one. Those beyond a stack that is not whole go to its end.
    let places = entries.iter().enumerate().map(|(index, &is_entry)| {
        let place = usize::try_from(call).map_or(innermost, |call| loops.get(call).copied().unwrap_or(native.len()));
        call += isize::from(is_entry);
        (place, Joined::Python(index))
    });
    let others = (0..native.len()).filter(|at| !is_own(at)).map(|at| (at, Joined::Native(at)));
    let mut joined: Vec<_> = places.chain(others).collect();
    joined.sort_by_key(|&(place, _)| place);
    joined.into_iter().map(|(_, frame)| frame).collect()
}

#[cfg(test)]
mod tests {
    use super::Joined::{Native, Python};
    use super::Part::{Interpreter, Loop, Other};
    use super::*;

    #[test]
    fn a_callback_lies_inside_the_library_that_called_it() {
        let native = [Other, Interpreter, Loop, Interpreter, Other, Interpreter, Loop, Interpreter, Other];
        let joined = [Native(0), Python(0), Native(4), Python(1), Python(2), Native(8)];
        assert_eq!(join(&native, &[true, false, true], true), joined);
    }

    #[test]
    fn frames_without_a_loop_go_innermost_in_a_whole_stack_and_outermost_in_a_partial_one() {
        let native = [Other, Loop, Other];
        assert_eq!(join(&native, &[true, true], true), [Native(0), Python(0), Python(1), Native(2)]);
        assert_eq!(join(&native, &[true, true], false), [Native(0), Python(0), Native(2), Python(1)]);
    }

    #[test]
    fn a_thread_outside_python_keeps_its_native_frames() {
        assert_eq!(join(&[Interpreter, Other], &[], true), [Native(0), Native(1)]);
        assert_eq!(join(&[Other], &[true], true), [Native(0)]);
    }
}
