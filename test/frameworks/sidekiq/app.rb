# frozen_string_literal: true

require 'sidekiq'
require 'sidekiq/api'

COPY = ENV.fetch('COPY') #: String

# Look for due jobs at once and often, not after ten seconds and then every five.
Sidekiq.options[:poll_interval_average] = 0.2

class Invoice
  include Sidekiq::Worker
  sidekiq_retry_in { 1 }

  #: (String, String, Integer) -> void
  def perform(name, from, failures)
    attempt = Sidekiq.redis { |redis| redis.hincrby('attempts', name, 1) }
    raise 'failing on purpose' if attempt <= failures

    Sidekiq.redis { |redis| redis.rpush('done', "#{name} from #{from} by #{COPY} on attempt #{attempt}") }
  end
end

#: () -> void
def enqueue
  Invoice.perform_async('plain', COPY, 0)
  Invoice.perform_in(1, 'delayed', COPY, 0)
  Invoice.set(queue: 'low').perform_async('retried', COPY, 1)
  puts Sidekiq::Queue.all.map { |queue| "#{queue.name} #{queue.size}" }
end

#: () -> void
def results
  puts Array.new(3) { Sidekiq.redis { |redis| redis.blpop('done').last } }.sort
  sleep 0.05 while (stats = Sidekiq::Stats.new).processed < 4 # A worker reports with its heartbeat.
  puts "processed #{stats.processed}, failed #{stats.failed}, left #{stats.enqueued + stats.scheduled_size + stats.retry_size}"
  puts "workers #{Sidekiq::ProcessSet.new.map { |process| process['tag'] }.join(' ')}"
end

# What the dashboard of Sidekiq's web UI reads.
#: () -> void
def statistics
  stats = Sidekiq::Stats.new
  info = Sidekiq.redis_info
  puts "enqueued #{stats.enqueued}, scheduled #{stats.scheduled_size}, #{info.fetch('db0')[/keys=\d+,expires=\d+/]}"
  %w[redis_version uptime_in_days connected_clients].each { |name| info.fetch(name) }
  %w[used_memory_human used_memory_peak_human].each { |name| raise "#{name} is 0" if info.fetch(name).to_f.zero? }
end

Sidekiq.options[:tag] = COPY
send(ARGV.fetch(0)) unless Sidekiq.server?
