def write_page(folder, runs):
    pass
