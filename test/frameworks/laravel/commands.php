<?php

declare(strict_types=1);

use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Queue\InteractsWithQueue;
use Illuminate\Support\Facades\{Artisan, Cache, Queue, Redis};

final class Invoice implements ShouldQueue
{
    use InteractsWithQueue;

    public function __construct(private string $name, private string $from, private int $failures = 0)
    {
    }

    public function handle(): void
    {
        if ($this->attempts() <= $this->failures) {
            throw new RuntimeException('failing on purpose');
        }
        Redis::rpush('done', "$this->name from $this->from by " . env('COPY') . " on attempt {$this->attempts()}");
    }
}

function show(string $label, mixed ...$values): void
{
    echo $label, ' ', implode(' ', array_map('json_encode', $values)), "\n";
}

Artisan::command('fill', function (): void {
    $copy = env('COPY');
    show('add', Cache::add('owner', $copy, 600), Cache::add('owner', 'late', 600));
    Cache::putMany(['a' => "a of $copy", 'b' => "b of $copy"], 600);
    show('increment', Cache::increment('visits', 2));
    Cache::tags(['people', 'authors'])->put('anne', $copy, 600);
    Cache::tags(['places'])->forever('rome', $copy);
    show('lock', Cache::lock('report', 600, $copy)->get(), Cache::lock('report', 600, 'rival')->get());
});

Artisan::command('look', function (): void {
    show('cache', Cache::get('owner'), ...array_values(Cache::many(['a', 'b'])));
    show('tags', Cache::tags(['people', 'authors'])->get('anne'), Cache::tags(['places'])->get('rome'));
    show('queue', Queue::size());
});

Artisan::command('unlock', function (): void {
    show('release', Cache::restoreLock('report', 'rival')->release(), Cache::restoreLock('report', env('COPY'))->release());
});

Artisan::command('enqueue', function (): void {
    Queue::push(new Invoice('plain', env('COPY')));
    Queue::push(new Invoice('retried', env('COPY'), failures: 1));
    Queue::later(1, new Invoice('delayed', env('COPY')));
});

Artisan::command('results', function (): void {
    while (Queue::size() > 0) {
        usleep(50_000);
    }
    echo collect(Redis::lrange('done', 0, -1))->sort()->implode("\n");
});

// The closure stands for a slow query, which returns when the test lets it.
Artisan::command('remember', function (): void {
    echo Cache::remember('invoice:1', 86400, function (): string {
        $row = Redis::get('row');
        Redis::incr('loads');
        Redis::blpop('gate', 0);
        return $row;
    });
});

Artisan::command('forget', function (): void {
    Cache::forget('invoice:1');
});
