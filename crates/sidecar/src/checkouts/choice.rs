//! Decides where a task is done that has to start from certain commits. This has no I/O.

/// How things stand with the checkout that the agent works in.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    /// It is the agent's own worktree, in the task's repository.
    pub is_own: bool,
    /// It has the code that the task needs.
    pub has_code: bool,
    /// Another open task is being done in it.
    pub is_taken: bool,
    /// Its files could be changed without harm to anybody's work.
    pub can_move: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Choice {
    Stay,
    MoveOwn,
    /// The task gets a worktree of its own, and the agent is told where.
    Separate,
}

pub(super) fn choose(Facts { is_own, has_code, is_taken, can_move }: Facts) -> Choice {
    match (is_own, has_code) {
        // Two tasks in one worktree would each be credited with the other's changes.
        (true, _) if is_taken => Choice::Separate,
        (_, true) => Choice::Stay,
        (true, false) if can_move => Choice::MoveOwn,
        (_, false) => Choice::Separate,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_agents_own_free_worktree_is_ever_moved() {
        let free = Facts { is_own: true, can_move: true, ..Facts::default() };
        assert_eq!(choose(free), Choice::MoveOwn);
        assert_eq!(choose(Facts { has_code: true, ..free }), Choice::Stay);
        assert_eq!(choose(Facts { is_own: false, ..free }), Choice::Separate);
        assert_eq!(choose(Facts { can_move: false, ..free }), Choice::Separate);
        assert_eq!(choose(Facts { is_taken: true, has_code: true, ..free }), Choice::Separate);
        let shared = Facts { has_code: true, is_taken: true, ..Facts::default() };
        assert_eq!(choose(shared), Choice::Stay);
    }
}
