//! Random traffic on several queues, with power cuts at random disk operations, over many boots.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::yield_now;
use tokio::time::sleep;
use warren_cluster::host::Random;
use warren_cluster::host::simulation::{self, MemoryDisk};

use super::model::Model;
use super::node::{CONSUMER, Channel, Node, Received, TINY, boot, files, received, until};
use crate::queue::*;
use crate::storage::{Limits, OpenError};

const SEEDS: u64 = 24;
const BOOTS: u64 = 8;
const STEPS_PER_BOOT: u64 = 150;
const QUEUES: usize = 3;

/// The spares, the file being written, and those that are too few to start a checkpoint.
const JOURNAL_FILES_MAX: usize = 16;

/// The journal's files, which grow when a batch does not fit, and the checkpoint.
const IDLE_SIZE_MAX: u64 = 2 << 20;

#[test]
fn power_cuts_lose_nothing_confirmed() {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect("a number"));
    let all = 0..number("SEEDS").unwrap_or(SEEDS);

    for seed in number("SEED").map_or(all, |seed| seed..seed + 1) {
        let outcome = std::panic::catch_unwind(|| run(seed));
        assert!(outcome.is_ok(), "failed with SEED={seed}");
    }
}

fn run(seed: u64) {
    let mut disk = MemoryDisk::default();
    let mut traffic = Traffic {
        random: simulation::host(seed, MemoryDisk::default()).random,
        models: BTreeMap::new(),
        last_queue: 0,
        next_number: 0,
    };
    let limits = Limits {
        memory_budget: TINY.memory_budget << traffic.below(5),
        ..TINY
    };

    for _ in 0..BOOTS {
        // The short fuses burn out during recovery, or in the first checkpoint after it.
        let fuse_max = [15, 60, 600, 600][traffic.below(4) as usize];
        disk.fail_after(traffic.below(fuse_max));

        let outcome = boot(&disk, traffic.random.next_u64(), limits, async |node| {
            traffic.live(node).await;
            assert_eq!(node.damage(), (0, 0), "a mere crash was taken for damage");
        });
        match outcome {
            Err(OpenError::Io(error)) if error.to_string().contains("lost power") => {}
            outcome => outcome.unwrap(),
        }

        disk = disk.crash(traffic.random.next_u64());
        traffic.models.values_mut().for_each(Model::restart);
    }

    let last_boot = boot(&disk, traffic.random.next_u64(), limits, async |node| {
        for mut client in traffic.connect(node) {
            let model = traffic.models.get_mut(&client.queue).unwrap();
            client.held = client.channel.fetch_all().await;
            client.held.iter().for_each(|one| model.deliver(one));
            assert_eq!(model.owed(), [0; 0], "confirmed messages are lost");
            client.channel.settle(&client.held, false);
        }

        until("no segment is left", || files(&disk, "queues").is_empty()).await;
        until("the journal has shrunk", || {
            files(&disk, "journal").len() <= JOURNAL_FILES_MAX && disk.used_bytes() <= IDLE_SIZE_MAX
        })
        .await;
        assert_eq!(node.damage(), (0, 0));
        assert!(files(&disk, "damaged").is_empty());
    });
    last_boot.unwrap();
}

struct Traffic {
    random: Arc<dyn Random>,
    models: BTreeMap<QueueId, Model>,
    last_queue: u64,
    next_number: u64,
}

struct Client {
    queue: QueueId,
    channel: Channel,
    held: Vec<Received>,
}

impl Client {
    fn new(node: &mut Node, queue: QueueId) -> Self {
        let channel = node.channel(queue);
        channel.subscribe(0);

        Self {
            queue,
            channel,
            held: Vec::new(),
        }
    }
}

impl Traffic {
    fn below(&self, end: u64) -> u64 {
        self.random.next_u64() % end
    }

    /// Deletes again what a crash has brought back, as the catalog would, and opens the channels.
    fn connect(&mut self, node: &mut Node) -> Vec<Client> {
        let is_deleted = |id: &QueueId, _: &mut Queue| !self.models.contains_key(id);
        for (_, queue) in node.queues.extract_if(.., is_deleted) {
            drop(queue.delete(Conditions::default()));
        }

        while self.models.len() < QUEUES {
            self.add_queue();
        }
        let ids = self.models.keys();
        ids.map(|id| Client::new(node, *id)).collect()
    }

    fn add_queue(&mut self) -> QueueId {
        self.last_queue += 1;
        let id = QueueId(self.last_queue);
        self.models.insert(id, Model::default());
        id
    }

    /// Ends early, with `None`, when storage fails.
    async fn live(&mut self, node: &mut Node) -> Option<()> {
        let mut clients = self.connect(node);

        for _ in 0..STEPS_PER_BOOT {
            let client = &mut clients[self.below(QUEUES as u64) as usize];
            match self.below(200) {
                0..80 => self.publish(client),
                80..125 => self.grant(client),
                125..180 => self.settle(client, false),
                180..195 => self.settle(client, true),
                195..197 => self.purge(client).await?,
                197..199 => self.panic(node, client).await?,
                _ => self.replace(node, client),
            }

            match self.below(20) {
                0..5 => {}
                5..14 => yield_now().await,
                14..19 => sleep(Duration::from_millis(self.below(30))).await,
                _ => sleep(Duration::from_millis(self.below(3000))).await,
            }

            for client in &mut clients {
                while let Ok(notice) = client.channel.notices.try_recv() {
                    self.take(client, &notice);
                }
            }
            if node.storage.failure().now_or_never().is_some() {
                return None;
            }
        }
        Some(())
    }

    fn model(&mut self, client: &Client) -> &mut Model {
        self.models.get_mut(&client.queue).unwrap()
    }

    fn take(&mut self, client: &mut Client, notice: &Notice) {
        let model = self.model(client);

        match &notice.news {
            News::Stored(next) => model.confirm(*next),
            News::Deliver(..) => {
                let messages = received(notice);
                messages.iter().for_each(|message| model.deliver(message));
                client.held.extend(messages);
            }
            News::Answer(Answer::Purged(_)) => model.finish_purge(),
            News::Answer(Answer::Done) => {}
            other => panic!("unexpected {other:?}"),
        }
    }

    fn publish(&mut self, client: &mut Client) {
        let (count_max, size_max) = match self.below(20) {
            0 => (1, 100_000),
            1..10 => (8, 8000),
            _ => (12, 200),
        };
        let numbers = self.next_number..self.next_number + 1 + self.below(count_max);
        let (size, is_persistent) = (self.below(size_max) as usize, self.below(4) > 0);

        self.next_number = numbers.end;
        self.model(client).publish(numbers.clone(), is_persistent);
        client.channel.publish(numbers, size, is_persistent);
    }

    fn grant(&self, client: &Client) {
        let grant = Grant {
            kind: GrantKind::Credit,
            consumer: CONSUMER,
            credit: Credit {
                messages: self.below(40),
                bytes: 0,
            },
        };
        client.channel.send(Action::Settle(Settlement {
            grants: [grant].into(),
            ..Settlement::default()
        }));
    }

    /// Settles a random part of what is held. Some numbers are held for long, to pin segments.
    fn settle(&mut self, client: &mut Client, is_requeued: bool) {
        let is_chosen = |message: &mut Received| match is_requeued {
            true => self.below(3) == 0,
            false if message.number.is_multiple_of(23) => self.below(50) == 0,
            false => self.below(4) > 0,
        };
        let chosen: Vec<_> = client.held.extract_if(.., is_chosen).collect();

        for message in &chosen {
            self.model(client).settle(message, is_requeued);
        }
        client.channel.settle(&chosen, is_requeued);
    }

    async fn purge(&mut self, client: &mut Client) -> Option<()> {
        self.model(client).start_purge();
        client.channel.send(Action::Call(Call::Purge));

        loop {
            let notice = client.channel.notice().await?;
            self.take(client, &notice);
            if let News::Answer(Answer::Purged(_)) = notice.news {
                return Some(());
            }
        }
    }

    async fn panic(&mut self, node: &mut Node, client: &mut Client) -> Option<()> {
        client.channel.queue.panic();

        loop {
            let notice = client.channel.notice().await?;
            if let News::Down = notice.news {
                break;
            }
            self.take(client, &notice);
        }

        self.model(client).restart();
        *client = Client::new(node, client.queue);
        let answer = client.channel.notice().await?;
        // Recovery may meet the power cut, which leaves the queue down.
        matches!(answer.news, News::Answer(Answer::Done)).then_some(())
    }

    fn replace(&mut self, node: &mut Node, client: &mut Client) {
        drop(client.channel.queue.delete(Conditions::default()));
        node.queues.remove(&client.queue);
        self.models.remove(&client.queue);

        *client = Client::new(node, self.add_queue());
    }
}
