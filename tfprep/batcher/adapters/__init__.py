"""The batches as (x, y), in the forms that training frameworks take."""
