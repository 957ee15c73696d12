import pandas as pd

read_table = pd.read_csv
