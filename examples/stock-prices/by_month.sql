with days as (
    select company, ticker, unnest((prices->'days')::struct(date date, close double, volume bigint)[]) as day
    from input
)
select
    company,
    ticker,
    strftime(day.date, '%Y-%m') as month,
    min(day.close) as low,
    max(day.close) as high,
    avg(day.close) as average,
    sum(day.volume)::bigint as volume
from days
group by all
order by ticker, month
