name: curate
profile: curate
flags: {send_anonymous_usage_stats: false}
