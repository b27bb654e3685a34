// The scenarios of test_libraries.py, with the RabbitMQ Java client.

import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

public class Client {
    static final String[] WORDS = {"one", "two", "three"};
    static final String DIRECT_REPLY_TO = "amq.rabbitmq.reply-to";

    public static void main(String[] arguments) throws Exception {
        String scenario = arguments[0], queue = arguments[1], queueType = arguments[2];

        try (Connection sending = connect(arguments[3]);
                Connection receiving = connect(arguments[4])) {
            Channel sender = sending.createChannel(), receiver = receiving.createChannel();
            sender.queueDeclare(queue, true, false, false, Map.of("x-queue-type", queueType));
            receiver.basicQos(1);

            switch (scenario) {
                case "consume" -> consume(sender, receiver, queue);
                case "call" -> call(sender, receiver, queue, sender.queueDeclare().getQueue());
                case "call-direct" -> call(sender, receiver, queue, DIRECT_REPLY_TO);
                default -> throw new IllegalArgumentException(scenario);
            }
            receiver.close();
        }
    }

    static Connection connect(String port) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setHost("127.0.0.1");
        factory.setPort(Integer.parseInt(port));
        return factory.newConnection();
    }

    static BlockingQueue<Delivery> subscribe(Channel channel, String queue, boolean autoAck)
            throws Exception {
        BlockingQueue<Delivery> deliveries = new LinkedBlockingQueue<>();
        channel.basicConsume(queue, autoAck, (tag, delivery) -> deliveries.add(delivery), tag -> {});
        return deliveries;
    }

    static String text(Delivery delivery) {
        return new String(delivery.getBody(), UTF_8);
    }

    static void consume(Channel sender, Channel receiver, String queue) throws Exception {
        sender.confirmSelect();
        for (int number = 0; number < WORDS.length; number++) {
            BasicProperties properties = new BasicProperties.Builder()
                    .deliveryMode(2)
                    .contentType("text/plain")
                    .headers(Map.of("number", number))
                    .build();
            sender.basicPublish("", queue, properties, WORDS[number].getBytes(UTF_8));
        }
        sender.waitForConfirmsOrDie();

        BlockingQueue<Delivery> deliveries = subscribe(receiver, queue, false);
        for (int number = 0; number < WORDS.length; number++) {
            Delivery delivery = deliveries.take();
            BasicProperties properties = delivery.getProperties();
            System.out.printf("%s %s %s%n",
                    text(delivery), properties.getContentType(), properties.getHeaders().get("number"));
            receiver.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
        }
    }

    static void call(Channel caller, Channel server, String queue, String replyTo) throws Exception {
        BlockingQueue<Delivery> requests = subscribe(server, queue, false);
        BlockingQueue<Delivery> replies = subscribe(caller, replyTo, true);

        for (int number = 0; number < WORDS.length; number++) {
            BasicProperties asking =
                    new BasicProperties.Builder().replyTo(replyTo).correlationId("call-" + number).build();
            caller.basicPublish("", queue, asking, WORDS[number].getBytes(UTF_8));

            Delivery request = requests.take();
            BasicProperties asked = request.getProperties();
            BasicProperties answering =
                    new BasicProperties.Builder().correlationId(asked.getCorrelationId()).build();
            byte[] answer = text(request).toUpperCase(Locale.ROOT).getBytes(UTF_8);
            server.basicPublish("", asked.getReplyTo(), answering, answer);
            server.basicAck(request.getEnvelope().getDeliveryTag(), false);

            Delivery reply = replies.take();
            System.out.println(text(reply) + " " + reply.getProperties().getCorrelationId());
        }
    }
}
