# The scenarios of test_libraries.py, with Bunny.

require "bunny"

WORDS = %w[one two three].freeze
DIRECT_REPLY_TO = "amq.rabbitmq.reply-to".freeze

def subscribe(channel, queue, auto_ack:)
  deliveries = Thread::Queue.new
  consumer = Bunny::Consumer.new(channel, queue, channel.generate_consumer_tag, auto_ack)
  consumer.on_delivery { |*delivery| deliveries << delivery }
  channel.basic_consume_with(consumer)
  deliveries
end

def consume(sender, receiver, queue)
  sender.confirm_select
  WORDS.each_with_index do |word, number|
    sender.basic_publish(word, "", queue,
                         persistent: true, content_type: "text/plain", headers: { number: number })
  end
  raise "a publish was not confirmed" unless sender.wait_for_confirms

  deliveries = subscribe(receiver, queue, auto_ack: false)
  WORDS.each do
    delivery, properties, body = deliveries.pop
    puts "#{body} #{properties.content_type} #{properties.headers['number']}"
    receiver.ack(delivery.delivery_tag)
  end
end

def call(caller, server, queue, reply_to)
  requests = subscribe(server, queue, auto_ack: false)
  replies = subscribe(caller, reply_to, auto_ack: true)

  WORDS.each_with_index do |word, number|
    caller.basic_publish(word, "", queue, reply_to: reply_to, correlation_id: "call-#{number}")

    request, asked, question = requests.pop
    server.basic_publish(question.upcase, "", asked.reply_to, correlation_id: asked.correlation_id)
    server.ack(request.delivery_tag)

    _, answered, answer = replies.pop
    puts "#{answer} #{answered.correlation_id}"
  end
end

scenario, queue, queue_type, *ports = ARGV
connections = ports.map { |port| Bunny.new(host: "127.0.0.1", port: Integer(port)).start }
sender, receiver = connections.map(&:create_channel)
sender.queue(queue, durable: true, arguments: { "x-queue-type" => queue_type })
receiver.prefetch(1)

case scenario
when "consume" then consume(sender, receiver, queue)
when "call" then call(sender, receiver, queue, sender.queue("", exclusive: true).name)
when "call-direct" then call(sender, receiver, queue, DIRECT_REPLY_TO)
else raise ArgumentError, scenario
end

connections.each(&:close)
