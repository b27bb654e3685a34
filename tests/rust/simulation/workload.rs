//! Clients that declare, bind, publish and consume through any node, and reconnect after errors.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::sleep;
use warren::message::{Properties, Value};

use super::checker::Checker;
use super::client::{Client, QueueType};
use super::world::{Dice, NODES, World};

const EXCHANGE: &str = "work";

const DEAD_LETTERS: &str = "dead";

const PREFETCH: u16 = 20;

const RECONNECT_DELAY: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub struct Plan {
    pub queue_type: QueueType,
    /// Whether consumers sometimes requeue what they get.
    pub requeues: bool,
    /// Whether messages have priorities, and die in every way.
    pub has_features: bool,
}

pub struct Workload {
    pub checker: RefCell<Checker>,
    plan: Plan,
    dice: Dice,
    /// Those declared during the faults, each bound by its name.
    late_queues: RefCell<Vec<String>>,
    last_id: Cell<u64>,
    is_ending: Cell<bool>,
    writers: RefCell<Vec<oneshot::Receiver<()>>>,
}

impl Workload {
    /// Gives each node a queue of its name, with a consumer and two publishers.
    pub fn start(world: &mut World, plan: Plan) -> Rc<Self> {
        let workload = Rc::new(Self {
            checker: RefCell::default(),
            plan,
            dice: world.dice.clone(),
            late_queues: RefCell::default(),
            last_id: Cell::new(0),
            is_ending: Cell::new(false),
            writers: RefCell::default(),
        });

        for name in NODES {
            let this = workload.clone();
            world.run(async move { this.declare(&mut Client::connect(name).await?, name).await });
        }

        if plan.has_features {
            world.run(async move {
                let mut client = Client::connect(NODES[0]).await?;
                client.declare_queue(DEAD_LETTERS, plan.queue_type).await
            });
            workload.spawn_consumer(world, DEAD_LETTERS.into());
        }

        for queue in NODES {
            workload.spawn_consumer(world, queue.into());
            for _ in 0..2 {
                workload.spawn_writer(world, async move |this, mut client| {
                    this.declare(&mut client, queue).await?;
                    this.publish(&mut client, queue, 20).await
                });
            }
        }

        workload.spawn_writer(world, async |this, mut client| {
            let queue = format!("late-{}", this.next_id());
            this.declare(&mut client, &queue).await?;
            this.late_queues.borrow_mut().push(queue.clone());
            this.publish(&mut client, &queue, 2).await?;

            sleep(this.dice.time_below_ms(2000)).await;
            Ok(())
        });
        workload
    }

    /// In a healed cluster: tries every binding from every node, and awaits all that is owed.
    pub fn finish(self: &Rc<Self>, world: &mut World) {
        self.is_ending.set(true);
        for writer in self.writers.take() {
            world.finish(writer);
        }

        let late_queues = self.late_queues.take();
        let probes = NODES.map(|node| {
            let (this, queues) = (self.clone(), late_queues.clone());
            world.spawn(async move {
                let mut client = Client::connect(node).await?;
                for queue in queues.iter().map(String::as_str).chain(NODES) {
                    let is_stored = this
                        .publish_burst(&mut client, this.next_id(), queue)
                        .await?;
                    assert!(is_stored, "{node} cannot publish to {queue} after healing");
                }
                io::Result::Ok(())
            })
        });
        for probe in probes {
            world.finish(probe).unwrap();
        }

        for queue in late_queues {
            self.spawn_consumer(world, queue);
        }
        let is_paid = world.comes_true(|_| self.checker.borrow().owed.is_empty());
        let owed = &self.checker.borrow().owed;
        assert!(is_paid, "confirmed but never delivered: {owed:?}");
    }

    fn next_id(&self) -> u64 {
        self.last_id.replace(self.last_id.get() + 1)
    }

    /// Runs a job again and again, each time on a new connection, until the workload ends.
    fn spawn_writer(
        self: &Rc<Self>,
        world: &World,
        job: impl AsyncFn(&Self, Client) -> io::Result<()> + 'static,
    ) {
        let this = self.clone();
        self.writers.borrow_mut().push(world.spawn(async move {
            while !this.is_ending.get() {
                this.attempt(async |client| job(&this, client).await).await;
            }
        }));
    }

    fn spawn_consumer(self: &Rc<Self>, world: &World, queue: String) {
        let this = self.clone();
        world.spawn(async move {
            loop {
                this.attempt(async |client| this.consume(client, &queue).await)
                    .await;
            }
        });
    }

    async fn attempt(&self, job: impl AsyncFnOnce(Client) -> io::Result<()>) {
        let node = self.dice.pick(&NODES);

        if let Err(error) = async { job(Client::connect(node).await?).await }.await {
            self.checker.borrow_mut().totals.errors += 1;
            self.checker
                .borrow_mut()
                .note(format_args!("{node}: {error}"));
            sleep(RECONNECT_DELAY).await;
        }
    }

    async fn declare(&self, client: &mut Client, queue: &str) -> io::Result<()> {
        client.declare_exchange(EXCHANGE).await?;

        let mut arguments = self.plan.queue_type.arguments();
        let features = [
            ("x-dead-letter-exchange", "".into()),
            ("x-dead-letter-routing-key", DEAD_LETTERS.into()),
            ("x-max-priority", Value::I32(3)),
            ("x-max-length", Value::I32(40)),
            ("x-max-length-bytes", Value::I32(60_000)),
            ("x-delivery-limit", Value::I32(1)),
        ];
        for (name, value) in features.into_iter().filter(|_| self.plan.has_features) {
            arguments.insert(name, value);
        }

        client.declare_queue_with(queue, arguments).await?;
        client.bind(queue, EXCHANGE, queue).await
    }

    async fn publish(&self, client: &mut Client, queue: &str, bursts: u64) -> io::Result<()> {
        let channel = self.next_id();

        for _ in (0..bursts).take_while(|_| !self.is_ending.get()) {
            self.publish_burst(client, channel, queue).await?;
            sleep(self.dice.time_below_ms(300)).await;
        }
        Ok(())
    }

    /// True if all of it was confirmed.
    async fn publish_burst(
        &self,
        client: &mut Client,
        channel: u64,
        queue: &str,
    ) -> io::Result<bool> {
        let body = |_| {
            let padding = self.dice.pick(&[0, 30, 300, 3000]);
            self.checker.borrow_mut().publish(channel, queue, padding)
        };
        let bodies: Vec<_> = (0..=self.dice.below(5)).map(body).collect();

        let mut properties = Properties::default();
        if self.plan.has_features {
            // One priority for each channel, whose messages then keep their order.
            properties.priority = Some(channel as u8 % 4);
            properties.expiration = self.dice.pick(&[None, None, Some(&b"0"[..]), Some(b"900")]);
        }

        let outcomes = client
            .publish_with(EXCHANGE, queue, properties, &bodies)
            .await?;
        for (body, is_stored) in bodies.iter().zip(&outcomes) {
            self.checker.borrow_mut().confirm(body, *is_stored);
        }
        Ok(!outcomes.contains(&false))
    }

    /// Keeps a few deliveries unsettled, and settles them out of order.
    async fn consume(&self, mut client: Client, queue: &str) -> io::Result<()> {
        client.consume(queue, PREFETCH).await?;
        let mut held = Vec::new();

        loop {
            let delivery = client.delivery().await?;
            if queue == DEAD_LETTERS {
                self.checker.borrow_mut().deliver_dead(&delivery);
                client.ack(delivery.tag).await?;
                continue;
            }

            self.checker.borrow_mut().deliver(queue, &delivery);
            if self.plan.has_features && self.dice.below(5) == 0 {
                self.checker.borrow_mut().reject(&delivery.body);
                client.reject(delivery.tag, false).await?;
                continue;
            }

            held.push(delivery.tag);
            if held.len() > usize::from(PREFETCH / 4) {
                let tag = held.swap_remove(self.dice.below(held.len() as u64) as usize);
                match self.plan.requeues && self.dice.below(20) == 0 {
                    true => client.requeue(tag).await?,
                    false => client.ack(tag).await?,
                }
            }
        }
    }
}
