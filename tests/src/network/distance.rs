//! A link with a delay. The kernel's own way to add one is often not built, so packets pass through us.

use std::net::UdpSocket;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::{Host, Network, PRIVATE};
use crate::{Stream, until};

/// Packets on their way in one direction. Past it, the sender's queue fills as at any slow link.
const IN_FLIGHT: usize = 4096;

impl Network<'_> {
    /// Two hosts that are `one_way` apart, for as long as the streams are kept.
    pub fn distant_pair(&self, names: [&str; 2], one_way: Duration) -> ([Host; 2], [Stream; 2]) {
        let mut hosts = names.map(Host::unplugged);
        let wires = hosts.each_ref().map(|host| UnixDatagram::bind(host.path("wire")).unwrap());
        let plugs = [0, 1].map(|side| {
            hosts[side].ip = format!("{PRIVATE}.{}", side + 1);
            let (host, plug) = (&hosts[side], hosts[side].path("plug"));
            let [ours, theirs] = [side, 1 - side].map(|it| wires[it].try_clone().unwrap());
            delay(theirs, (ours, plug.clone()), one_way);
            let device = format!("tun:{}/24,up,iff-no-pi", host.ip);
            let wire =
                format!("unix-sendto:{},bind={}", host.path("wire").display(), plug.display());
            let socat = host.tool("socat").args([device, wire]).stream();
            until("the link is up", || plug.exists());
            socat
        });
        (hosts, plugs)
    }
}

fn delay(from: UnixDatagram, (to, plug): (UnixDatagram, PathBuf), by: Duration) {
    let (depart, under_way) = mpsc::sync_channel(IN_FLIGHT);
    thread::spawn(move || {
        let mut packet = [0; 2048];
        while let Ok(size) = from.recv(&mut packet) {
            depart.send((Instant::now() + by, packet[..size].to_vec())).unwrap();
        }
    });
    thread::spawn(move || {
        for (due, packet) in under_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.send_to(&packet, &plug);
        }
    });
}

impl Host {
    /// The time that one bare UDP packet takes to `other` and back.
    pub fn round_trip(&self, other: &Self) -> Duration {
        let [here, there] =
            [self, other].map(|it| it.inside(|| UdpSocket::bind((&*it.ip, 0)).unwrap()));
        let began = Instant::now();
        here.send_to(&[0], there.local_addr().unwrap()).unwrap();
        there.send_to(&[0], there.recv_from(&mut [0]).unwrap().1).unwrap();
        here.recv(&mut [0]).unwrap();
        began.elapsed()
    }
}
