//! Frames, requests and the end of a link.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use turmoil::net::{TcpStream, UdpSocket};
use warren_cluster::{Event, Frame, Lane, Link, LinkClosed};

use crate::application::{bytes, put};
use crate::world::{TRIO, World};

fn link(world: &World, from: &str, to: &str) -> Link {
    let peer = world.node(to).cluster.node_id();
    world.node(from).cluster.link(peer).unwrap()
}

#[test]
fn control_frame_passes_a_bulk_frame_that_is_half_sent() {
    let mut world = World::trio(1);
    let (link, frames) = (link(&world, "a", "b"), world.node("b").recorder);
    let large = Frame {
        envelope: bytes("large"),
        bodies: vec![vec![7; 4 << 20].into(), Bytes::new()],
    };
    let [small, urgent] = ["small", "urgent"].map(|text| Frame::from(bytes(text)));

    link.send(Lane::Bulk, large.clone());
    link.send(Lane::Bulk, small.clone());
    world.pass(Duration::from_millis(2));
    link.send(Lane::Control, urgent.clone());

    world.until("all arrive", |_| frames.frames.lock().len() == 3);
    assert!(*frames.frames.lock() == [urgent, large, small]);
}

#[test]
fn frames_wait_for_the_receiver_to_catch_up() {
    let mut world = World::trio(1);
    let (old, b) = (link(&world, "a", "b"), world.node("b").recorder);
    *b.apply_delay.lock() = Some(Duration::from_millis(500));

    old.reset();
    world.spawn("a", async |a| a.write(vec![put("key", "value")]).await);
    world.until("a has a new link", |world| {
        let new = world.node("a").cluster.link(old.peer());
        new.is_some_and(|new| new.id() != old.id())
    });

    link(&world, "a", "b").send(Lane::Bulk, Frame::default());
    world.until("it arrives", |_| !b.frames.lock().is_empty());
    assert!(b.value("key").is_some());
}

#[test]
fn requests_run_concurrently_and_fail_when_the_link_closes() {
    let mut world = World::trio(1);
    let link = link(&world, "a", "b");

    world.run("a", async move |_| {
        let [slow, quick] = ["900", "1"].map(|delay| Box::pin(link.request(bytes(delay))));
        let Either::Right((reply, slow)) = select(slow, quick).await else {
            panic!("the quick request waited for the slow one");
        };
        assert_eq!(reply, Ok(bytes("1")));

        link.reset();
        assert_eq!(slow.await, Err(LinkClosed));
        assert_eq!(link.request(bytes("1")).await, Err(LinkClosed));
    });
}

#[test]
fn silent_peer_loses_its_link_in_about_a_second() {
    let mut world = World::trio(1);
    let link = link(&world, "a", "b");

    let before = world.sim.elapsed();
    world.sim.hold("a", "b");
    world.until("the link closes", |_| !link.is_open());
    assert!(world.sim.elapsed() - before <= Duration::from_millis(1100));

    world.sim.release("a", "b");
    world.until_whole(&TRIO);
}

#[test]
fn garbage_and_idle_connections_on_the_cluster_port_harm_nothing() {
    let mut world = World::trio(1);

    world.run("c", async |_| {
        let socket = UdpSocket::bind("0.0.0.0:9").await.unwrap();
        for size in [0, 5, 12, 28, 1500] {
            socket.send_to(&vec![1; size], "a:25672").await.unwrap();
        }

        for garbage in [&b"GET / HTTP/1.1\r\n\r\n"[..], b""] {
            let mut stream = TcpStream::connect("a:25672").await.unwrap();
            stream.write_all(garbage).await.unwrap();
            let _hung_up = stream.read_to_end(&mut Vec::new()).await;
        }
    });

    let is_loss = |event: &Event| matches!(event, Event::LinkDown(_));
    assert_eq!(world.node("a").recorder.count(is_loss), 0);
}
