<?php

declare(strict_types=1);

return [
    'app' => [
        'providers' => [
            Illuminate\Bus\BusServiceProvider::class,
            Illuminate\Cache\CacheServiceProvider::class,
            Illuminate\Database\DatabaseServiceProvider::class,
            Illuminate\Filesystem\FilesystemServiceProvider::class,
            Illuminate\Foundation\Providers\ConsoleSupportServiceProvider::class,
            Illuminate\Queue\QueueServiceProvider::class,
            Illuminate\Redis\RedisServiceProvider::class,
        ],
    ],
    // As in a new Laravel app: a client-side prefix, the queue in database 0, and the cache in 1.
    'database' => [
        'redis' => [
            'client' => 'phpredis',
            'options' => ['prefix' => env('REDIS_PREFIX', 'laravel_database_')],
            'default' => ['url' => env('REDIS_URL'), 'database' => 0],
            'cache' => ['url' => env('REDIS_URL'), 'database' => 1],
        ],
    ],
    'cache' => [
        'default' => 'redis',
        'prefix' => 'laravel_cache',
        'stores' => ['redis' => ['driver' => 'redis', 'connection' => 'cache', 'lock_connection' => 'default']],
    ],
    'queue' => [
        'default' => 'redis',
        'connections' => ['redis' => ['driver' => 'redis', 'queue' => 'default', 'retry_after' => 600, 'block_for' => 1]],
        'failed' => ['driver' => 'null'],
    ],
    'logging' => ['default' => 'stderr', 'channels' => ['stderr' => ['driver' => 'errorlog']]],
];
