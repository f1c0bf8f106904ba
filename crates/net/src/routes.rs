//! Which neighbour to give a parcel to. Neighbours tell each other their whole paths, so that a
//! loop shows at once.

use std::collections::BTreeMap;

use amp_mesh_protocol::{HostId, limits};

/// The most links between two hosts.
pub(crate) const HOPS: u8 = 4;

/// The hosts on the way, from the first neighbour to the destination.
pub type Path = Vec<HostId>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routes {
    us: HostId,
    /// What each neighbour has last said that it reaches.
    heard: BTreeMap<HostId, Vec<Path>>,
}

impl Routes {
    pub fn new(us: HostId) -> Self {
        Self { us, heard: BTreeMap::new() }
    }

    pub fn on_link(&mut self, neighbour: HostId) {
        self.heard.entry(neighbour).or_default();
    }

    pub fn on_paths(&mut self, neighbour: HostId, mut paths: Vec<Path>) {
        let is_of_use =
            |path: &Path| (1..HOPS.into()).contains(&path.len()) && !path.contains(&self.us);
        paths.retain(is_of_use);
        paths.truncate(limits::HOSTS);
        self.heard.entry(neighbour).and_modify(|known| *known = paths);
    }

    pub fn on_lost(&mut self, neighbour: HostId) {
        self.heard.remove(&neighbour);
    }

    /// The shortest path to each host that can be reached, through hosts that are `trusted`.
    pub fn table(&self, trusted: impl Fn(HostId) -> bool) -> BTreeMap<HostId, Path> {
        let mut table = BTreeMap::<HostId, Path>::new();
        for (&neighbour, paths) in &self.heard {
            for rest in [&Vec::new()].into_iter().chain(paths) {
                let (path, end) =
                    ([&[neighbour], &rest[..]].concat(), *rest.last().unwrap_or(&neighbour));
                if table.get(&end).is_none_or(|known| path.len() < known.len())
                    && path.iter().all(|id| trusted(*id))
                {
                    table.insert(end, path);
                }
            }
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::PublicKey;

    use super::*;

    #[test]
    fn the_shortest_path_wins_and_none_leads_through_us_or_a_revoked_host() {
        let [us, b, c, far] = [0, 1, 2, 3].map(|byte| PublicKey([byte; 32]));
        let mut routes = Routes::new(us);
        [b, c].into_iter().for_each(|neighbour| routes.on_link(neighbour));
        routes.on_paths(b, vec![vec![c], vec![c, far]]);
        routes.on_paths(c, vec![vec![far]]);
        assert_eq!(routes.table(|_| true)[&far], [c, far]);
        assert_eq!(Vec::from_iter(routes.table(|id| id != c).into_keys()), [b]);

        routes.on_lost(c);
        assert_eq!(routes.table(|_| true)[&far], [b, c, far]);
        routes.on_paths(b, vec![vec![us, c, far]]);
        routes.on_paths(c, vec![vec![far]]);
        assert!(!routes.table(|_| true).contains_key(&far));
    }
}
