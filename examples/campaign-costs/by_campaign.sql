select $run_date as day, campaign.name as campaign, sum(cost)::decimal(12, 2) as cost_usd, sum(clicks) as clicks
from input
group by all
